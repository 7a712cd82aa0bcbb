#pragma once

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/Storage.h>

namespace torch_ampdev::runtime {

// Allocates on the current device. Throws c10::OutOfMemoryError.
c10::DeviceAllocator* device_allocator();

// For a buffer that only a GPU's kernels would fill. It is charged in full, reads as zeros, and
// takes a page of the host's only where it is written.
c10::Allocator* unbacked_allocator();

c10::DataPtr allocate_on(c10::Device device, size_t bytes);

// Keeps the bytes that fit. If it throws, the storage is as it was.
void resize_storage(const c10::Storage& storage, size_t bytes);

// Keeps the storage's present memory from being reused for as long as the result lives, even if
// the storage is resized. The device's account does not pay for it once the storage lets go.
std::shared_ptr<void> hold_memory(const c10::Storage& storage);

// Gives `device` the contents of a CPU storage. With `may_take`, memory that came from the pool
// changes owner instead of being copied, and `host` is left pointing at it.
c10::DataPtr move_to_device(const c10::Storage& host, c10::Device device, bool may_take);

// Charges `bytes` for a device storage that was made under UnchargedMemory. It does nothing under
// UnchargedMemory, or to a storage that is charged already.
void charge_now(const c10::Storage& storage, size_t bytes);

// While one lives, this thread's new device storages and workspaces are not charged.
class UnchargedMemory {
 public:
  UnchargedMemory();
  ~UnchargedMemory();
  UnchargedMemory(const UnchargedMemory&) = delete;
  UnchargedMemory& operator=(const UnchargedMemory&) = delete;

  static bool is_on();

 private:
  bool previous_;
};

// Nothing if the storage is empty, or is not the device's own memory.
std::optional<uint64_t> ledger_address(const c10::Storage& storage);

// While one lives, what this thread allocates for CPU tensors comes from the pool, as scratch.
// Fresh pages cost about ten times an elementwise op over them.
class PooledHostMemory {
 public:
  explicit PooledHostMemory(c10::Device device);
  ~PooledHostMemory();
  PooledHostMemory(const PooledHostMemory&) = delete;
  PooledHostMemory& operator=(const PooledHostMemory&) = delete;

 private:
  c10::DeviceIndex previous_;
};

// Installs the device's allocator, and the hook on the CPU's that PooledHostMemory switches on.
void register_allocators();

}  // namespace torch_ampdev::runtime

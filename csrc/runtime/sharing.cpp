#include "runtime/sharing.h"

#include <unistd.h>

#include <cstring>
#include <mutex>
#include <shared_mutex>

#include "ampdrv/ipc.h"
#include "runtime/devices.h"
#include "runtime/identity.h"

namespace torch_ampdev::runtime {
namespace {

using ampdrv::ipc::Handle;
using ampdrv::ipc::Region;

std::shared_mutex moves_mutex;
thread_local bool is_writing = false;

struct SharedMemory {
  std::shared_ptr<Region> region;
  // The device goes on paying for it, and an op on another thread may still be reading it.
  c10::DataPtr original;
};

void release_shared(void* context) { delete static_cast<SharedMemory*>(context); }

SharedMemory* shared_memory_of(const c10::Storage& storage) {
  return storage.data_ptr().cast_context<SharedMemory>(&release_shared);
}

c10::DataPtr pointer_to(std::shared_ptr<Region> region, c10::Device device) {
  void* const data = region->data();
  return {data, new SharedMemory{std::move(region), {}}, &release_shared, device};
}

}  // namespace

std::string share_storage(const c10::Storage& storage) {
  mark_in_use();
  TORCH_CHECK(!is_writing, "A tensor cannot be sent to another process from inside a kernel.");
  const void* const data = storage.mutable_data();  // It ends copy-on-write.
  if (!shared_memory_of(storage)) {
    const std::lock_guard no_writes(moves_mutex);
    if (!shared_memory_of(storage)) {
      c10::DataPtr shared = pointer_to(Region::create(storage.nbytes()), storage.device());
      std::memcpy(shared.get(), data, storage.nbytes());
      auto* const context = static_cast<SharedMemory*>(shared.get_context());
      context->original = storage.set_data_ptr(std::move(shared));
    }
  }
  Region& region = *shared_memory_of(storage)->region;
  TORCH_CHECK(!region.is_received(), "Attempted to send ",
              is_cuda_mode() ? "CUDA" : identity().name,
              " tensor received from another process; this is not currently supported. Consider "
              "cloning before sending.");
  const Handle handle = region.give_handle();
  return {reinterpret_cast<const char*>(&handle), sizeof handle};
}

c10::Storage open_shared_storage(const std::string& bytes, c10::DeviceIndex index) {
  mark_in_use();
  const c10::Device device = resolve_device(index);
  Handle handle;
  TORCH_CHECK(bytes.size() == sizeof handle,
              "invalid resource handle. It was not made by torch_ampdev.");
  std::memcpy(&handle, bytes.data(), sizeof handle);
  std::shared_ptr<Region> region = Region::open(handle);
  TORCH_CHECK(handle.process != getpid(),
              "invalid device context. A process cannot receive a device tensor that it sent "
              "itself. Between threads, use queue.Queue.");
  return {c10::Storage::use_byte_size_t(), handle.bytes, pointer_to(std::move(region), device)};
}

bool has_borrowed_memory(const c10::Storage& storage) {
  return !storage.resizable() && !shared_memory_of(storage);
}

std::shared_ptr<void> hold_shared_memory(const c10::Storage& storage) {
  const SharedMemory* const shared = shared_memory_of(storage);
  return shared ? shared->region : nullptr;
}

void WriteScope::begin() {
  if (is_writing) return;
  moves_mutex.lock_shared();
  is_writing = has_begun_ = true;
}

void WriteScope::end() {
  is_writing = false;
  moves_mutex.unlock_shared();
}

}  // namespace torch_ampdev::runtime

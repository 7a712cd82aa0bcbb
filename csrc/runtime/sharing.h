// Storages that several processes see, as through CUDA's IPC.
#pragma once

#include <c10/core/Storage.h>

#include <string>

namespace torch_ampdev::runtime {

// Gives a handle to a storage that is not empty. The first call moves its bytes to shared memory.
std::string share_storage(const c10::Storage& storage);

// The result is not resizable, and the device's account does not pay for it.
c10::Storage open_shared_storage(const std::string& handle, c10::DeviceIndex index);

// Whether the storage's memory belongs to something else, which `share_storage` would part it from.
bool has_borrowed_memory(const c10::Storage& storage);

// As hold_memory, for a shared storage. Null for any other.
std::shared_ptr<void> hold_shared_memory(const c10::Storage& storage);

// No storage moves between `begin` and the end of the scope. A multiprocessing.Queue shares on a
// thread of its own, so an op that writes meanwhile would otherwise write to the old place.
class WriteScope {
 public:
  WriteScope() = default;
  WriteScope(const WriteScope&) = delete;
  ~WriteScope() {
    if (has_begun_) end();
  }

  void begin();

 private:
  static void end();

  bool has_begun_ = false;
};

}  // namespace torch_ampdev::runtime

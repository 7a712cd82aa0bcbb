#include "runtime/devices.h"

#include <c10/util/Exception.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>

#include "ampdrv/settings.h"
#include "runtime/identity.h"

namespace torch_ampdev::runtime {
namespace {

enum class Use { not_yet, in_use, bad_fork };

std::atomic<Use> use{Use::not_yet};
std::atomic<int> limit{ampdrv::kMaxDevices};
thread_local c10::DeviceIndex current_index = 0;

[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  if (use == Use::in_use) use = Use::bad_fork;
});

}  // namespace

c10::DeviceIndex device_count() {
  return static_cast<c10::DeviceIndex>(std::min(ampdrv::settings().device_count, limit.load()));
}

void limit_device_count(c10::DeviceIndex count) { limit = std::min(count, device_count()); }

c10::Device current_device() { return {identity().device_type, current_index}; }

void set_current_device(c10::DeviceIndex index) { current_index = resolve_device(index).index(); }

void refuse_device(int64_t index) {
  constexpr int kCudaErrorInvalidDevice = 101;
  throw c10::AcceleratorError(
      {__func__, __FILE__, __LINE__}, kCudaErrorInvalidDevice,
      c10::str(is_cuda_mode() ? "CUDA error: invalid device ordinal\nGPU device may be out of "
                                "range, do you have enough GPUs? The ordinal is "
                              : "ampdev error: invalid device ordinal ",
               index, ". The device count is ", +device_count(),
               "; set AMPDEV_DEVICE_COUNT before the import for more."));
}

c10::Device resolve_device(c10::DeviceIndex index) {
  if (index == -1) return current_device();
  if (index < 0 || index >= device_count()) refuse_device(index);
  return {identity().device_type, index};
}

void mark_in_use() {
  const Use state = use.load(std::memory_order_relaxed);
  if (state == Use::in_use) return;
  const std::string_view name = is_cuda_mode() ? "CUDA" : identity().name;
  TORCH_CHECK(state != Use::bad_fork, "Cannot re-initialize ", name,
              " in forked subprocess. To use ", name,
              " with multiprocessing, you must use the 'spawn' start method");
  use = Use::in_use;
}

bool is_in_use() { return use == Use::in_use; }

bool is_in_bad_fork() { return use == Use::bad_fork; }

}  // namespace torch_ampdev::runtime

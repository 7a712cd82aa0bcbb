#include "runtime/workspace.h"

#include <atomic>
#include <list>

#include "ampdrv/fork_safe_mutex.h"
#include "ampdrv/ledger/devices.h"
#include "ampdrv/settings.h"
#include "runtime/allocator.h"
#include "runtime/capture.h"
#include "runtime/charges.h"
#include "runtime/devices.h"
#include "runtime/guard.h"
#include "runtime/identity.h"

namespace torch_ampdev::runtime {
namespace {

// Only the thread that holds a handle touches it.
struct BlasHandle {
  uint64_t clearings = 0;  // As they stood when the next field was last true.
  std::array<std::bitset<kPooledStreams + 1>, 2> has_workspace = {};  // By library and stream.
};

struct BlasHandles {
  std::mutex& mutex = ampdrv::fork_safe_mutex<BlasHandles>();
  std::array<std::vector<BlasHandle>, ampdrv::kMaxDevices> idle;
  std::list<Workspace> workspaces;
  std::atomic<uint64_t> clearings = 0;
};

BlasHandles& blas_handles() {
  static auto* const handles = new BlasHandles;
  return *handles;
}

void refuse_new_blas_handle_in_capture(c10::DeviceIndex index) {
  const auto capture = Capture::of_current_stream(index);
  if (!capture) return;
  capture->invalidate();
  TORCH_CHECK(false,
              "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`\n"
              "A thread's first product cannot be captured. Run the code once before the capture.");
}

class ThreadsBlasHandles {
 public:
  ~ThreadsBlasHandles() {
    const std::lock_guard lock(blas_handles().mutex);
    for (size_t index = 0; index < held_.size(); ++index) {
      if (held_[index]) blas_handles().idle[index].push_back(*held_[index]);
    }
  }

  bool holds(c10::DeviceIndex index) const { return held_[index].has_value(); }

  BlasHandle& of(c10::DeviceIndex index) {
    if (held_[index]) return *held_[index];
    std::unique_lock lock(blas_handles().mutex);
    std::vector<BlasHandle>& idle = blas_handles().idle[index];
    if (idle.empty()) {
      lock.unlock();
      refuse_new_blas_handle_in_capture(index);
      return held_[index].emplace();
    }
    held_[index] = idle.back();
    idle.pop_back();
    return *held_[index];
  }

 private:
  std::array<std::optional<BlasHandle>, ampdrv::kMaxDevices> held_;
};

ThreadsBlasHandles& own_blas_handles() {
  thread_local ThreadsBlasHandles own;
  return own;
}

// Whether this thread's handle has a workspace on the current stream. It takes a handle if need be.
auto blas_workspace_flag(c10::Device device, BlasLibrary library) {
  BlasHandle& handle = own_blas_handles().of(device.index());
  if (const uint64_t clearings = blas_handles().clearings; handle.clearings != clearings) {
    handle = {clearings};
  }
  return handle
      .has_workspace[static_cast<int>(library)][ledger_stream(current_stream_id(device.index()))];
}

}  // namespace

Workspace::Workspace(c10::Device device, size_t bytes, const char* purpose) : Workspace() {
  if (bytes == 0 || !is_cuda_mode() || UnchargedMemory::is_on()) return;
  device = resolve_device(device.index());
  const Charge charge(device, bytes, purpose);
  const auto receipt = ampdrv::ledger::Locked(device.index())->allocate(charge.request(), block_);
  charge.settle(reinterpret_cast<void*>(receipt.address), receipt);
}

void Workspace::reset() {
  ampdrv::ledger::Block* const block = std::exchange(block_, nullptr);
  if (block == nullptr) return;
  const ampdrv::ledger::Frames frames = gather_frames_of_free();
  const auto receipt = ampdrv::ledger::Locked(*block)->free(*block, frames);
  report_release(reinterpret_cast<void*>(receipt.address), receipt);
}

[[gnu::flatten]] bool has_blas_workspace(c10::Device device, BlasLibrary library) {
  return is_ours(device) && own_blas_handles().holds(device.index()) &&
         blas_workspace_flag(device, library);
}

void keep_blas_workspace(c10::Device device, BlasLibrary library, size_t (*bytes)()) {
  if (UnchargedMemory::is_on()) return;
  auto is_kept = blas_workspace_flag(device, library);
  if (is_kept) return;
  Workspace workspace(device, bytes(), library == BlasLibrary::cublas ? "cuBLAS" : "cuBLASLt");
  const std::lock_guard lock(blas_handles().mutex);
  blas_handles().workspaces.push_back(std::move(workspace));
  is_kept = true;
}

void clear_blas_workspaces() {
  std::list<Workspace> cleared;  // They are freed after the lock.
  const std::lock_guard lock(blas_handles().mutex);
  cleared.swap(blas_handles().workspaces);
  ++blas_handles().clearings;
}

}  // namespace torch_ampdev::runtime

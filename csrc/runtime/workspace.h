// Memory that a GPU's kernels take and ours do not. The ledger is charged, and no page is touched.
#pragma once

#include <c10/core/Allocator.h>

#include <utility>

namespace ampdrv::ledger {
struct Block;
}

namespace torch_ampdev::runtime {

// Holds `bytes` on a device's current stream for as long as it lives, in CUDA mode only.
// `purpose` is a literal that names it in snapshots. Throws c10::OutOfMemoryError.
class Workspace {
 public:
  Workspace() = default;
  Workspace(c10::Device device, size_t bytes, const char* purpose = "kernel");
  Workspace(Workspace&& other) noexcept : block_(std::exchange(other.block_, nullptr)) {}
  Workspace& operator=(Workspace other) noexcept {
    std::swap(block_, other.block_);
    return *this;
  }
  ~Workspace() {
    if (block_) reset();
  }

  void reset();

 private:
  ampdrv::ledger::Block* block_ = nullptr;
};

enum class BlasLibrary { cublas, cublas_lt };

// torch keeps one for each handle and stream. A thread has a handle for each device, and leaves it
// to a later thread when it ends. `bytes` is asked only for a new workspace.
void keep_blas_workspace(c10::Device device, BlasLibrary library, size_t (*bytes)());
bool has_blas_workspace(c10::Device device, BlasLibrary library);
void clear_blas_workspaces();

}  // namespace torch_ampdev::runtime

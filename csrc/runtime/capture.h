// Which streams a CUDA graph is capturing, and the calls that CUDA refuses meanwhile.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Stream.h>

#include <atomic>
#include <memory>
#include <unordered_map>

namespace torch_ampdev::runtime {

// It spreads to each stream that waits for an event of its own. Their allocations go to its pool.
class Capture {
 public:
  // The caller becomes a user of the pool.
  static std::shared_ptr<Capture> begin(c10::Stream origin, c10::MempoolId_t pool);
  // Throws if the capture has failed, and ends it all the same.
  void end();
  void abandon();

  // Null if the stream is not capturing.
  static std::shared_ptr<Capture> of(c10::Stream stream);
  static std::shared_ptr<Capture> of_current_stream(c10::DeviceIndex index);

  // Throws if the capture has failed.
  void add_work(c10::Stream stream);
  void invalidate() { is_invalid_ = true; }
  [[noreturn]] void refuse_wait(std::string_view call);

  Capture(c10::Stream origin, c10::MempoolId_t pool) : origin_(origin), pool_(pool) {}

 private:
  friend class CaptureListener;
  // How much of each stream's work comes before a point.
  using Progress = std::unordered_map<c10::Stream, uint64_t>;

  c10::Stream origin_;
  c10::MempoolId_t pool_;
  std::atomic<bool> is_invalid_ = false;
  std::unordered_map<c10::Stream, Progress> streams_;  // Empty once it has ended.
};

bool is_capturing(c10::Stream stream);
bool is_current_stream_capturing();

}  // namespace torch_ampdev::runtime

#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "kernels/address.h"
#include "kernels/gemm/gemm.h"

namespace torch_ampdev::kernels {

// The strips of a block's last slice of k. Its own thread computes them from the first on, and a
// thread that has run out of blocks takes some from the other end. Equal shares would leave it
// waiting, since cores differ in speed from one moment to the next. No thread waits for another.
class alignas(kCacheLineBytes) SharedStrips {
 public:
  struct Work {
    Gemm block;
    float* scratch;  // The owner's, with packed a and the earlier slices' sums.
    int least_exponent_of_a;
  };

  // For the owner, while no thread is helping.
  void offer(const Work& work, uint32_t strips) {
    work_ = work;
    unclaimed_.store({0, strips}, std::memory_order_release);
  }
  bool claim_first() {
    Range range = unclaimed_.load(std::memory_order_relaxed);
    do {
      if (range.first == range.end) return false;
    } while (!unclaimed_.compare_exchange_weak(range, {range.first + 1, range.end}));
    return true;
  }

  // Nothing if fewer than `least` are left, which is at least 1.
  std::optional<int64_t> claim_last(uint32_t least) {
    Range range = unclaimed_.load(std::memory_order_relaxed);
    do {
      if (range.end - range.first < least) return std::nullopt;
    } while (!unclaimed_.compare_exchange_weak(range, {range.first, range.end - 1}));
    return range.end - 1;
  }
  // Only after a claim.
  const Work& work() const { return work_; }

 private:
  struct alignas(uint64_t) Range {
    uint32_t first, end;
  };

  std::atomic<Range> unclaimed_ = Range{};
  Work work_;
};

}  // namespace torch_ampdev::kernels

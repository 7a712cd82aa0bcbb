#pragma once

#include <ATen/core/CachingHostAllocator.h>

#include <array>

namespace torch_ampdev::runtime {

// The figures of torch's cache of pinned memory, which rounds each size up to a power of two. Only
// the figures are cached here.
class PinnedUsage {
 public:
  void take(size_t bytes, int64_t microseconds);
  void give_back(size_t bytes);
  void empty_cache();

  at::HostStats stats() const;
  void reset_totals();
  void reset_peaks();

 private:
  struct Bucket {
    c10::CachingAllocator::Stat blocks, active;
    int64_t cached = 0;
  };

  std::array<Bucket, 63> buckets_;  // By exponent.
  c10::CachingAllocator::DurationStat allocation_time_, free_time_;
};

}  // namespace torch_ampdev::runtime

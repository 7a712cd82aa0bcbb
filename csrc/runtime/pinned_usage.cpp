#include "runtime/pinned_usage.h"

#include <bit>

#include "compat/allocator.h"

namespace torch_ampdev::runtime {
namespace {

// As in torch, a peak is the sum of the buckets' peaks.
void add_bucket(c10::CachingAllocator::Stat& sum, const c10::CachingAllocator::Stat& bucket,
                int exponent) {
  sum.current += bucket.current << exponent;
  sum.peak += bucket.peak << exponent;
  sum.allocated += bucket.allocated << exponent;
  sum.freed += bucket.freed << exponent;
}

}  // namespace

void PinnedUsage::take(size_t bytes, int64_t microseconds) {
  Bucket& bucket = buckets_[std::bit_width(bytes - 1)];
  bucket.active.increase(1);
  if (bucket.cached > 0) {
    --bucket.cached;
    return;
  }
  bucket.blocks.increase(1);
  allocation_time_.increase(microseconds);
}

void PinnedUsage::give_back(size_t bytes) {
  Bucket& bucket = buckets_[std::bit_width(bytes - 1)];
  ++bucket.cached;
  if (compat::kFreedPinnedBlocksAreInactive) bucket.active.decrease(1);
}

void PinnedUsage::empty_cache() {
  for (Bucket& bucket : buckets_) {
    for (; bucket.cached > 0; --bucket.cached) {
      bucket.blocks.decrease(1);
      free_time_.increase(0);
    }
  }
}

at::HostStats PinnedUsage::stats() const {
  at::HostStats stats;
  for (int exponent = 0; const Bucket& bucket : buckets_) {
    add_bucket(stats.allocations, bucket.blocks, 0);
    add_bucket(stats.allocated_bytes, bucket.blocks, exponent);
    add_bucket(stats.active_requests, bucket.active, 0);
    add_bucket(stats.active_bytes, bucket.active, exponent++);
  }
  stats.host_alloc_time = allocation_time_;
  stats.host_free_time = free_time_;
  stats.num_host_alloc = allocation_time_.count;
  stats.num_host_free = free_time_.count;
  return stats;
}

void PinnedUsage::reset_totals() {
  for (Bucket& bucket : buckets_) {
    bucket.blocks.reset_accumulated();
    bucket.active.reset_accumulated();
  }
  allocation_time_.reset_accumulated();
  free_time_.reset_accumulated();
}

void PinnedUsage::reset_peaks() {
  for (Bucket& bucket : buckets_) {
    bucket.blocks.reset_peak();
    bucket.active.reset_peak();
  }
  allocation_time_.reset_peak();
  free_time_.reset_peak();
}

}  // namespace torch_ampdev::runtime

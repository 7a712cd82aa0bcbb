#include "observers/byte_set.h"

#include <algorithm>
#include <numeric>

namespace torch_ampdev::observers {

ByteSet::ByteSet(const at::TensorBase& tensor, int64_t offset) {
  const auto item = static_cast<int64_t>(tensor.itemsize());
  begin_ = offset + tensor.storage_offset() * item;
  run_ = tensor.is_contiguous() ? tensor.numel() * item : item;
  end_ = begin_ + run_;
  if (tensor.is_contiguous()) return;
  c10::SmallVector<Step, 6> dims;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.size(dim) > 1) dims.push_back({tensor.stride(dim) * item, tensor.size(dim)});
  }
  std::ranges::sort(dims, {}, &Step::stride);
  for (const Step& dim : dims) {
    const int64_t reach = dim.stride * (dim.count - 1);
    end_ += reach;
    dim.stride <= run_ ? void(run_ += reach) : steps_.push_back(dim);
  }
}

bool ByteSet::overlaps_within_range(const ByteSet& other) const {
  const auto longest = [](const ByteSet& set) {
    return set.steps_.empty() ? 0 : set.steps_.back().stride;
  };
  if (longest(*this) < longest(other)) return other.overlaps_within_range(*this);
  if (steps_.empty()) return true;

  // All runs of one set start at the same place in a period, which settles most cases at once.
  int64_t period = 0;
  for (const ByteSet* set : {this, &other}) {
    for (const Step& step : set->steps_) period = std::gcd(period, step.stride);
  }
  const int64_t gap = ((other.begin_ - begin_) % period + period) % period;
  if (gap >= run_ && gap + other.run_ <= period) return false;

  ByteSet slice = *this;
  const auto [stride, count] = steps_.back();
  slice.steps_.pop_back();
  slice.end_ -= stride * (count - 1);
  int64_t index = std::max<int64_t>(0, (other.begin_ - slice.end_) / stride);
  for (slice.shift(index * stride); index < count && slice.begin_ < other.end_; ++index) {
    if (slice.overlaps(other)) return true;
    slice.shift(stride);
  }
  return false;
}

}  // namespace torch_ampdev::observers

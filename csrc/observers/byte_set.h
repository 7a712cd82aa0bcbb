#pragma once

#include <ATen/core/TensorBase.h>

#include <vector>

namespace torch_ampdev::observers {

// The bytes of a strided tensor: runs of adjacent ones, repeated at strides. So two halves of a
// matrix's columns do not overlap, although their ranges do.
class ByteSet {
 public:
  ByteSet(int64_t begin, int64_t end) : begin_(begin), end_(end), run_(end - begin) {}
  // In a block where the tensor's storage starts at `offset`. It must have elements.
  ByteSet(const at::TensorBase& tensor, int64_t offset);

  int64_t begin() const { return begin_; }
  int64_t end() const { return end_; }
  void shift(int64_t by) { begin_ += by, end_ += by; }

  bool overlaps(const ByteSet& other) const {
    return begin_ < other.end_ && other.begin_ < end_ && overlaps_within_range(other);
  }
  // It may be false for a set with gaps that does.
  bool covers(const ByteSet& other) const {
    return begin_ <= other.begin_ && other.end_ <= end_ && (steps_.empty() || *this == other);
  }
  bool operator==(const ByteSet&) const = default;

 private:
  struct Step {
    int64_t stride;
    int64_t count;
    bool operator==(const Step&) const = default;
  };

  bool overlaps_within_range(const ByteSet& other) const;

  int64_t begin_;
  int64_t end_;
  int64_t run_;
  std::vector<Step> steps_;  // The longest stride is last.
};

}  // namespace torch_ampdev::observers

#pragma once

// Sums that CUDA holds in fp16 or bf16, so that each addition is rounded and their order decides
// the error. The functions run on the calling thread, and strides count elements.

#include <cstdint>

#include "kernels/format.h"

namespace torch_ampdev::kernels {

enum class ScanStep { add, multiply, log_add_exp };

// Turns a contiguous [length][width] array into its running totals down the length.
struct Scan {
  Format format;
  ScanStep step;
  void* data;
  int64_t length;
  int64_t width;
  // 0 goes one step at a time. Otherwise the width is 1, and each chunk of this many values is a
  // Sklansky tree whose first value takes in the total of the chunks before.
  int64_t chunk;
};

void scan(const Scan& problem);

template <typename Pointer>
struct ScatterOperand {
  Pointer data;
  int64_t stride;
  int64_t row_stride;
};

// Adds each value to the sum that lies index * slot_stride past its own place in `sums`. Values
// that meet in one sum are all of one row or all of one column, and are added in order.
struct Scatter {
  Format format;
  int64_t rows;
  int64_t count;
  int64_t slots;
  int64_t slot_stride;
  ScatterOperand<void*> sums;
  ScatterOperand<const int64_t*> index;
  ScatterOperand<const void*> values;
};

// Stops at an index that is no slot, and returns its address. Otherwise it returns null.
const int64_t* scatter_add(const Scatter& problem);

// The gradients of a few points that are each a weighted sum of `taps` places of an image. The
// arrays hold kMaxPoints values for each tap.
struct SampledPoints {
  static constexpr int64_t kMaxPoints = 16;
  static constexpr int64_t kMaxAxes = 3;
  static constexpr int64_t kMaxTaps = 16;

  Format format;
  int64_t points;
  int64_t taps;
  const int64_t* places;  // Negative outside the image.
  const float* weights;
  int64_t axes;
  const float* slopes[kMaxAxes];  // Of the weights.

  int64_t channels;
  int64_t channel_stride;  // Of the image and its gradient.
  const void* image;
  void* image_gradient;  // May be null.
  const void* upstream;
  int64_t upstream_channel_stride;
  float* point_gradients[kMaxAxes];  // Each has room for kMaxPoints.
};

void sample_backward(const SampledPoints& problem);

}  // namespace torch_ampdev::kernels

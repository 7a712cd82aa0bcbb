#pragma once

// Direct convolution, which reads its input in place and never unfolds it. A convolution and both
// of its gradients come down to this one sum:
//
//   result[position, filter] += source[position + tap, channel] * weight[tap, channel, filter]
//
// A position is a point of the result, a tap is a point of the kernel, and a filter is a channel of
// the result.

#include <array>
#include <cstdint>

#include "kernels/format.h"

namespace torch_ampdev::kernels {

// The batch counts as an axis with one tap, and the three of space follow it.
inline constexpr int kWindowAxes = 4;
using Coordinates = std::array<int64_t, kWindowAxes>;

// Along one axis, tap t of position p reads source[origin + p * step + t * tap_step], which is zero
// outside [0, extent).
struct Window {
  int64_t positions = 1;
  int64_t taps = 1;
  int64_t extent = 1;
  int64_t origin = 0;
  int64_t step = 1;
  int64_t tap_step = 1;
};

// Strides count elements.
struct Operand {
  void* data = nullptr;
  int64_t group_stride = 0;
  int64_t channel_stride = 0;
  int64_t filter_stride = 0;
  Coordinates strides = {};
};

struct DirectConvolution {
  Format format;        // fp32, fp16 or bf16.
  bool rounds_to_tf32;  // Each value that is multiplied.
  int64_t groups;
  int64_t channels;  // Of a group, as are the filters.
  int64_t filters;
  std::array<Window, kWindowAxes> windows;
  Operand source;
  Operand weight;
  Operand result;
};

// Writes the result. `bias` is null, or has a value for each filter of each group.
void direct_convolution(const DirectConvolution& problem, const float* bias);

// Reads `result` as a gradient, and writes the weight's.
void direct_weight_gradient(const DirectConvolution& problem);

}  // namespace torch_ampdev::kernels

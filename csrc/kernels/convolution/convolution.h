#pragma once

#include <array>
#include <cstdint>

#include "kernels/format.h"

namespace torch_ampdev::kernels {

struct ConvolutionAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
};

// Images as [image, channel, depth, height, width], or a weight as [output, input, depth, height,
// width]. Strides count elements.
struct Volumes {
  void* data = nullptr;
  std::array<int64_t, 5> strides = {};
};

// A convolution in fewer dimensions leaves the first axes as they are. No size may be 0.
struct Convolution {
  Format format;        // fp32, fp16 or bf16.
  bool rounds_to_tf32;  // Each value that is multiplied.
  int64_t batch;
  int64_t groups;
  int64_t input_channels;  // Of a group, as are the output's.
  int64_t output_channels;
  std::array<ConvolutionAxis, 3> axes;
  Volumes input;
  Volumes weight;
  Volumes output;
};

// Each writes one of the three tensors from the other two, in any layouts. It sums in fp32, rounds
// once, and keeps a few MB of scratch a thread, whatever the sizes. `bias` may be null.
void convolve_into_output(const Convolution& problem, const float* bias);
// The input's gradient, which is also the transposed convolution.
void convolve_into_input(const Convolution& problem, const float* bias);
void convolve_into_weight(const Convolution& problem);

// The bound on the scratch holds if one output's taps span at most this many values of an input
// channel.
inline constexpr int64_t kMaxConvolutionReach = 1 << 13;

}  // namespace torch_ampdev::kernels

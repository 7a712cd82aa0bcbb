// The tensor cores' kernels read channels last, in multiples of 16 bytes. So the workspace is a
// copy of each tensor that is laid out otherwise, and the partial sums of the weight's gradient.
// cuDNN does not publish which shapes get those kernels, so that is fitted to an H100's recordings.
#include "ops/convolution/cudnn_workspace.h"

#include <algorithm>

#include "kernels/integer.h"

namespace torch_ampdev::ops {
namespace {

// cuDNN's own few bytes keep a workspace out of the gap that a tensor of its size has left.
int64_t with_cudnn_header(int64_t bytes) { return bytes > 0 ? bytes + 16 : 0; }

// The positions are split among blocks, each with an fp32 gradient of its own. The limits are what
// one wave of blocks holds, with the smallest tiles and with the largest.
int64_t partial_weight_gradients(const ConvolutionShape& shape, int64_t weights, bool is_half) {
  constexpr int64_t kSplitsInAWave = 13, kSmallestWave = 1'900'000, kLargestWave = 7'700'000;
  if (shape.positions < (is_half ? 8192 : 2048)) return 0;
  const int64_t one = weights * sizeof(float);
  const int64_t wave = std::clamp(kSplitsInAWave * one, kSmallestWave, kLargestWave);
  const int64_t positions_in_a_split = (shape.taps == 1 ? 1400 : 700) / (is_half ? 1 : 2);
  const int64_t splits = std::min(shape.positions / positions_in_a_split, wave / one);
  return splits > 1 ? splits * one : 0;
}

// With channels first, a 1x1 convolution is a matrix product for each image.
int64_t pointwise_weight_workspace(const ConvolutionShape& shape, const ConvolutionExtent& extent,
                                   int64_t transposed) {
  constexpr int64_t kTooLittleToAvoid = 16 << 20;
  const int64_t gradients = extent.batch * shape.channels * shape.filters * sizeof(float);
  const bool are_products_few_and_long = extent.value_bytes == 4 && extent.batch < 64 &&
                                         shape.positions >= 32768 && shape.channels >= 16 &&
                                         shape.channels <= 32;
  if (are_products_few_and_long || gradients > std::max(transposed, kTooLittleToAvoid)) {
    return transposed;
  }
  if (extent.batch == 1) return 0;
  // The smaller ones are recorded without a header.
  return gradients >= 4 << 20 ? with_cudnn_header(gradients) : gradients;
}

}  // namespace

PassWorkspaces cudnn_workspaces(const ConvolutionShape& shape, const ConvolutionExtent& extent) {
  const int64_t size = extent.value_bytes;
  const bool is_half = size == 2;
  if (size > 4 || (shape.groups > 1 && shape.channels == 1)) return {};
  const auto padded = [&](int64_t channels) {
    return shape.groups > 1 ? channels : kernels::round_up(channels, 16 / size);
  };
  const int64_t channels = padded(shape.channels), filters = padded(shape.filters);
  const auto copy = [&](int64_t values, bool is_padded) {
    return is_padded || !shape.has_channels_last ? shape.groups * values * size : 0;
  };
  const int64_t weights = channels * filters * shape.taps;
  const int64_t input = copy(channels * extent.input_positions, channels != shape.channels);
  const int64_t output = copy(filters * shape.positions, filters != shape.filters);
  const bool is_weight_padded = channels != shape.channels || filters != shape.filters;
  const int64_t weight = shape.taps > 1 || is_weight_padded ? copy(weights, is_weight_padded) : 0;
  const int64_t copies = input + output + weight;
  const int64_t partial_sums = partial_weight_gradients(shape, shape.groups * weights, is_half);

  if (shape.taps == 1 && !shape.is_strided && shape.groups == 1) {
    return {.weight = shape.has_channels_last
                          ? partial_sums
                          : pointwise_weight_workspace(shape, extent, copies + partial_sums)};
  }

  // With few channels, the forward pass is worth its copies only if it has much work.
  const int64_t all_channels = shape.groups * shape.channels;
  const double work = 1.0 * all_channels * shape.filters * shape.taps * shape.positions;
  const Tf32Passes rounded = passes_that_cudnn_rounds(shape);
  const bool prefers_tensor_cores = rounded.output &&
                                    (shape.has_channels_last || shape.is_volume) &&
                                    (!is_half || !shape.has_overlap);
  const bool copies_forward = prefers_tensor_cores ||
                              all_channels >= (is_half || shape.positions >= 65536 ? 16 : 32) ||
                              work >= 8e8;
  // Some TF32 kernels write channels first themselves.
  const bool writes_in_place = !is_half && shape.taps == 9 && shape.filters >= 32 && output > 0 &&
                               (shape.filters >= 2 * shape.channels ||
                                (!shape.is_strided && shape.filters <= 128 &&
                                 shape.positions <= (shape.filters >= 64 ? 65536 : 32768)));
  const int64_t forward_input =
      is_half && shape.channels <= 4 && shape.groups == 1 ? input / 2 : input;

  PassWorkspaces passes;
  if (copies_forward) passes.output = forward_input + weight + (writes_in_place ? 0 : output);
  if (is_half || rounded.input) passes.input = copies;
  if (is_half || rounded.weight) {
    // In TF32, odd channels go to a kernel that copies everything, whatever the layout.
    const int64_t values = channels * extent.input_positions + filters * shape.positions + weights;
    const bool copies_all = !is_half && all_channels % 8 != 0;
    passes.weight = (copies_all ? shape.groups * values * size : copies) + partial_sums;
  } else if (shape.taps == 9 && !shape.is_strided && std::min(channels, filters) >= 32 &&
             channels * filters <= 8192) {
    passes.weight = (input + output) * 36 / 16 + weight * 36 / 9;  // Winograd's 6x6 tiles.
  }
  return {with_cudnn_header(passes.output), with_cudnn_header(passes.input),
          with_cudnn_header(passes.weight)};
}

}  // namespace torch_ampdev::ops

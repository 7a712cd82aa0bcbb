// cuDNN's heuristics are not published. This rule is fitted to a survey of 1,200 square 2-D
// convolutions on an H100, and leans towards rounding, since a missed rounding hides a failure.
#include "ops/convolution/cudnn_tf32.h"

#include <algorithm>

namespace torch_ampdev::ops {

Tf32Passes passes_that_cudnn_rounds(const ConvolutionShape& shape) {
  const int64_t channels = shape.channels, taps = shape.taps;
  if (shape.groups > 1 && channels == 1) return {};
  const int64_t narrower = std::min(channels, shape.filters), pairs = channels * shape.filters;
  const double work = static_cast<double>(pairs) * taps * shape.positions;
  // The survey has no volumes and no even kernels. The few that are recorded mostly round.
  if ((shape.is_volume || taps % 2 == 0) && narrower >= 8) return {true, true, true};

  // With many filters and few positions, the weight's gradient mostly stays in fp32.
  const bool has_few_filters = shape.filters * taps < 800;
  Tf32Passes passes = {
      .output = (channels >= 4 && channels * taps >= 384) || (taps == 1 && channels >= 64),
      .weight = shape.positions >= (taps == 1 ? 512 : 2048) || (has_few_filters && work >= 0x1p24)};
  if (shape.has_channels_last && channels > 1) {
    passes.output |= narrower >= 8 || channels * taps >= 128;
    passes.input = pairs >= (shape.is_strided ? 128 : 8);
    passes.weight |= has_few_filters && narrower >= 16;
  } else {
    passes.output |= narrower >= 8 && (taps == 1 || taps > 9);
    passes.input = (channels >= 8 && work >= 0x1p26) || (!shape.has_overlap && pairs >= 128);
  }
  if (shape.is_volume) {
    passes.output |= shape.is_strided && shape.is_dilated;
    passes.input |= shape.is_strided;
    passes.weight = shape.positions > 1;
  }
  return passes;
}

}  // namespace torch_ampdev::ops

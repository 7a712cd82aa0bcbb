// Which passes of a convolution cuDNN runs in TF32, where that is allowed.
#pragma once

#include <cstdint>

namespace torch_ampdev::ops {

// A pass is named for the tensor that it writes.
struct Tf32Passes {
  bool output = false;
  bool input = false;
  bool weight = false;
};

// What cuDNN's choice of kernel depends on most.
struct ConvolutionShape {
  int64_t groups;
  int64_t channels;  // Of a group, as are the filters.
  int64_t filters;
  int64_t taps;
  int64_t positions;  // Of the output, over the whole batch.
  bool has_channels_last;
  bool is_strided = false;
  bool has_overlap = false;  // Of the windows. Without it, a convolution is a matrix product.
  bool is_dilated = false;
  bool is_volume = false;
};

Tf32Passes passes_that_cudnn_rounds(const ConvolutionShape& shape);

}  // namespace torch_ampdev::ops

// How much workspace cuDNN asks for, in each pass of a convolution.
#pragma once

#include "ops/convolution/cudnn_tf32.h"

namespace torch_ampdev::ops {

// What the workspace depends on, besides the ConvolutionShape.
struct ConvolutionExtent {
  int64_t batch;
  int64_t input_positions;  // Over the whole batch.
  int64_t value_bytes;
};

// In bytes. A pass is named for the tensor that it writes.
struct PassWorkspaces {
  int64_t output = 0;
  int64_t input = 0;
  int64_t weight = 0;
};

PassWorkspaces cudnn_workspaces(const ConvolutionShape& shape, const ConvolutionExtent& extent);

}  // namespace torch_ampdev::ops

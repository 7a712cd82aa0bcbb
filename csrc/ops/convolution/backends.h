// Which kernel a GPU gives a convolution to, and what follows from that.
#pragma once

#include "ops/convolution/cudnn_tf32.h"
#include "ops/prelude.h"

namespace torch_ampdev::ops {

// The calls are of convolution, _convolution or convolution_backward.

enum class ConvolutionBackend { cudnn, depthwise, cublas };

ConvolutionBackend choose_convolution_backend(const Arguments& call);

// CUDA has no kernel for integers.
void check_convolution_dtype(const Call& call, const Tensor& input, const Tensor& weight);

// The layout of every result on a GPU.
at::MemoryFormat cuda_convolution_format(const Arguments& call);

// For these two, the call's arguments must be valid, and give an output of these sizes.
ConvolutionShape convolution_shape(const Arguments& call, at::IntArrayRef output_sizes);
Tf32Passes choose_tf32_passes(const Call& call, at::IntArrayRef output_sizes);

}  // namespace torch_ampdev::ops

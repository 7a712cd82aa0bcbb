#pragma once

#include <ATen/core/Tensor.h>

namespace torch_ampdev::ops {

// cumsum in CUDA's order, for a floating CPU tensor that is not empty. fp64 takes ATen's order.
at::Tensor cumsum_as_cuda(const at::Tensor& values, int64_t dim);

}  // namespace torch_ampdev::ops

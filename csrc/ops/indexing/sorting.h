#pragma once

#include <ATen/core/Tensor.h>

namespace torch_ampdev::ops {

// The indices of CUDA's topk, for a CPU tensor that is not empty and a k from 1 to the size.
at::Tensor top_indices(const at::Tensor& values, int64_t k, int64_t dim, bool largest, bool sorted);

}  // namespace torch_ampdev::ops

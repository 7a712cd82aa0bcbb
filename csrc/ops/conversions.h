// The casts for which a GPU's conversion instructions give other results than the host's.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_ampdev::ops {

// From a floating-point or complex dtype, to an integer other than bool.
bool is_cast_to_integer(const at::Tensor& target, const at::Tensor& source);
void cast_to_integer(const at::Tensor& target, const at::Tensor& source);

// A GPU drops the sign of an fp16 NaN as it widens it, and FP8's bytes show that.
bool needs_positive_nans(const at::Tensor& target, const at::Tensor& source);
at::Tensor with_positive_nans(const at::Tensor& source);

}  // namespace torch_ampdev::ops

#pragma once

#include <ATen/core/stack.h>

#include <span>

namespace torch_ampdev::ops {

// Whether a functorch transform or forward-mode AD is at work, which no C++ Function supports.
bool has_other_derivatives();

// Makes the gradients that reach these arguments refuse to be differentiated again, as cuDNN's do.
void refuse_second_derivatives(std::span<c10::IValue> arguments);

// A copy of a gradient that depends on `sources`, and raises cuDNN's error if it is differentiated.
at::Tensor first_order_gradient(const at::Tensor& gradient, at::TensorList sources);

}  // namespace torch_ampdev::ops

#pragma once

#include "ops/prelude.h"

namespace torch_ampdev::ops {

// Which products of an RNN layer round their operands to TF32.
struct RnnTf32 {
  bool over_sequence = false;  // The one of the inputs, and the gradients of the weights.
  bool in_steps = false;       // Those that carry the state, or its gradient, to the next step.
};

// at::linear as cuDNN runs it. Neither it nor its backward follows cuBLAS's switches.
Tensor linear_over_sequence(const Tensor& input, const Tensor& weight,
                            const std::optional<Tensor>& bias, RnnTf32 tf32);
Tensor linear_in_step(const Tensor& state, const Tensor& weight, const std::optional<Tensor>& bias,
                      RnnTf32 tf32);

}  // namespace torch_ampdev::ops

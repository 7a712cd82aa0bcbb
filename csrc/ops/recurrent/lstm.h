#pragma once

#include "ops/recurrent/products.h"

namespace torch_ampdev::ops {

// Every step of an LSTM layer in one direction, from its inputs' products, as [step, batch, gate].
// Gives each step's hidden state, and the last cell.
std::pair<Tensor, Tensor> run_lstm_steps(const Tensor& from_inputs, const Tensor& hidden,
                                         const Tensor& cell, const Tensor& weight,
                                         const std::optional<Tensor>& input_bias,
                                         const std::optional<Tensor>& hidden_bias, RnnTf32 tf32);

}  // namespace torch_ampdev::ops

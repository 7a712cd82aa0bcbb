#pragma once

#include "ops/prelude.h"

namespace torch_ampdev::ops {

// Runs lstm, gru, rnn_tanh or rnn_relu as cuDNN does: with one product over all time steps for each
// layer's input, and with cuDNN's precision and dropout. The gradients cannot be differentiated
// again. Bad arguments are left to ATen.
Results run_rnn_layers(const Arguments& call);

// The hidden state, and an LSTM's cell.
std::vector<Tensor> rnn_state(const Arguments& call);

}  // namespace torch_ampdev::ops

#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace torch_ampdev::aten {

// Runs lstm.input as cuDNN does, with one product over all time steps for each layer's input, where
// ATen's loop has one a step. The gradients cannot be differentiated again. For any other call it
// returns false and does nothing.
bool try_lstm_with_whole_sequences(const c10::OperatorHandle& op, torch::jit::Stack* stack);

}  // namespace torch_ampdev::aten

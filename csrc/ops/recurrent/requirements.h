#pragma once

#include "ops/prelude.h"

namespace torch_ampdev::ops {

// What ATen's loop over the cells takes for granted about lstm, gru, rnn_tanh and rnn_relu.
void check_rnn_arguments(const Arguments& call);

}  // namespace torch_ampdev::ops

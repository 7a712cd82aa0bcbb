#pragma once

#include "ops/prelude.h"

namespace torch_ampdev::ops {

// run_rnn_layers, where the ledger sees cuDNN's buffers and none of the steps' tensors.
Results run_rnn_in_cudnn_memory(const Arguments& call);

}  // namespace torch_ampdev::ops

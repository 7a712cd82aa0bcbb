// What ATen's recurrent composites take for granted.
#include "ops/recurrent/requirements.h"

#include "ops/checks.h"
#include "ops/requirements.h"

namespace torch_ampdev::ops {
namespace {

int64_t width_of_gates(const Arguments& call) {
  const int64_t gates = call.family().ends_with("lstm_cell_backward") ? 4 : 3;
  return gates * call[gates == 4 ? "cx" : "hx"].toTensor().size(1);
}

}  // namespace

void check_rnn_arguments(const Arguments& call) {
  const Tensor batch_sizes = call.tensor("batch_sizes");
  TORCH_CHECK(!batch_sizes.defined() || (batch_sizes.dim() == 1 && batch_sizes.sym_numel() > 0 &&
                                         batch_sizes.is_contiguous()),
              "batch_sizes must be contiguous, and hold one size for each step");
  if (!call["hx"].isTensorList()) return;
  const std::vector<Tensor> state = call["hx"].toTensorVector();
  TORCH_CHECK(state.size() == 2, "lstm expects two hidden states");
  TORCH_CHECK(state[0].sym_size(0) == state[1].sym_size(0),
              "Expected hidden size and cell size to ", "agree on the number of layers, but got ",
              state[0].sym_sizes(), " and ", state[1].sym_sizes());
}

AMPDEV_HOST_KERNELS(table) {
  table.check(cuda_rule, {"mkldnn_rnn_layer_backward"}, refuse_cpu_only_op);
}

AMPDEV_DEVICE_OPS(table) {
  require(table,
          {"_thnn_differentiable_lstm_cell_backward", "_thnn_differentiable_gru_cell_backward"},
          {ranked({"input_gates", "hidden_gates"}, exactly(2)), filled({"input_gates"}, 1),
           sized({"input_gates", "hidden_gates"}, 1, width_of_gates),
           ranked({"input_bias", "hidden_bias"}, exactly(1))});
}

}  // namespace torch_ampdev::ops

// The copies and temporaries of CUDA's softmax, norms and losses.
#include "ops/workspaces.h"

#include <ATen/core/Reduction.h>

namespace torch_ampdev::ops {
namespace {

void softmax_workspace(const Footprint& call, const Tensor& input) {
  call.charge_results();
  const Workspace copy = call.contiguous(input);
}

// The kernel is given the gradient times the output.
void softmax_backward_workspace(const Footprint& call, const Tensor& upstream,
                                const Tensor& output) {
  call.charge_results();
  const Workspace product = call.take(bytes_of(upstream));
  const bool is_permuted = upstream.is_non_overlapping_and_dense() && !upstream.is_contiguous();
  const Workspace copies[] = {call.copy_if(is_permuted, upstream), call.contiguous(output)};
}

void log_softmax_backward_workspace(const Footprint& call, const Tensor& upstream,
                                    const Tensor& output) {
  call.charge_results();
  const Workspace copies[] = {call.contiguous(upstream), call.contiguous(output)};
}

void group_norm_workspace(const Footprint& call, const Tensor& input) {
  const Workspace copy = call.contiguous(input);
  call.charge_results();
  const int64_t factors = call["N"].toInt() * call["C"].toInt() * accumulator_bytes(input);
  const Workspace scales = call.take(factors), shifts = call.take(factors);
}

// cuDNN reads the gradient in the input's layout. ATen's own kernel reads any.
void batch_norm_backward_workspace(const Footprint& call, const Tensor& upstream,
                                   const Tensor& input, const Tensor& weight) {
  const bool is_cudnn = at::globalContext().userEnabledCuDNN() && input.dim() >= 3 &&
                        input.dtype() != at::kBFloat16 && weight.defined() &&
                        !is_16_bit_float(weight.scalar_type());
  if (!is_cudnn || upstream.dim() != input.dim()) return;
  const Workspace copy = call.contiguous(upstream, input.suggest_memory_format());
  call.charge_results();
}

// Each value's loss is written out before they are reduced.
void reduced_loss_workspace(const Footprint& call, const Tensor& input) {
  call.charge_results();
  if (call["reduction"].toInt() == at::Reduction::None) return;
  const Workspace losses = call.take(bytes_of(input));
  charge_reduction(call, input, {}, accumulator_bytes(input));
}

}  // namespace

AMPDEV_WORKSPACES(table) {
  table.add({"_softmax.*", "_log_softmax.*"}, softmax_workspace, are_all_contiguous);
  table.add({"_softmax_backward_data.*"}, softmax_backward_workspace);
  table.add({"_log_softmax_backward_data.*"}, log_softmax_backward_workspace, are_all_contiguous);
  table.add({"native_layer_norm", "_fused_rms_norm"}, copies_first({"input"}), are_all_contiguous);
  table.add({"native_layer_norm_backward", "_fused_rms_norm_backward"},
            copies_first({"input", "grad_out"}), are_all_contiguous);
  table.add({"native_group_norm"}, group_norm_workspace);
  table.add({"native_batch_norm_backward"}, batch_norm_backward_workspace);
  table.add({"mse_loss.*", "smooth_l1_loss.*"}, reduced_loss_workspace);
}

}  // namespace torch_ampdev::ops

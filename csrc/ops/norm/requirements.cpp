// What ATen's kernels for norms, softmaxes, distances and losses take for granted.
#include "ops/requirements.h"

#include <ATen/ExpandUtils.h>

namespace torch_ampdev::ops {
namespace {

void check_has_channels(const Arguments& call) {
  const int64_t rank = call["input"].toTensor().dim();
  TORCH_CHECK(rank >= 2, "batch_norm expects at least 2 dimensions, but got ", rank);
}

int64_t normalized_rows(const Arguments& call) {
  const at::IntArrayRef sizes = call["input"].toTensor().sizes();
  const size_t normalized = std::min(call["normalized_shape"].toListRef().size(), sizes.size());
  return c10::multiply_integers(sizes.slice(0, sizes.size() - normalized));
}

int64_t weight_norm_count(const Arguments& call) {
  return call["saved_v"].toTensor().size(call["dim"].toInt());
}

int64_t pairs_across(const Arguments& call) {
  const Tensor &first = call["x1"].toTensor(), &second = call["x2"].toTensor();
  const int64_t pairs = first.size(-2) * second.size(-2);
  const auto batch = [](const Tensor& points) { return points.sizes().slice(0, points.dim() - 2); };
  return pairs * c10::multiply_integers(at::infer_size_dimvector(batch(first), batch(second)));
}

at::DimVector pairs_within(const Arguments& call) {
  const int64_t points = call["self"].toTensor().size(0);
  return {points * (points - 1) / 2};
}

// The CPU divides by the number of points, and looks at the dtype where there is no pair.
std::optional<Tensor> pdist_gradient_of_nothing(const Tensor&, const Tensor& points) {
  if (points.numel() > 0 && points.size(0) > 1) return kLeaveToAten;
  return at::zeros_like(points);
}

void check_target_classes(const Arguments& call) {
  const Tensor &input = call["self"].toTensor(), &target = call["target"].toTensor();
  if (input.dim() == 0 || target.is_floating_point()) return;  // ATen refuses these.
  const int64_t classes = input.size(input.dim() > 1), ignored = call["ignore_index"].toInt();
  for (const int64_t found : integers_of(target)) {
    TORCH_CHECK_INDEX(found == ignored || (found >= 0 && found < classes), "Target ", found,
                      " is out of bounds.");
  }
}

void check_has_gradient(const Arguments& call) {
  TORCH_CHECK(call["grad_output"].toTensor().numel() > 0 || call["self"].toTensor().numel() == 0,
              call.family(), ": expected grad_output not to be empty");
}

// The labels that CTC reads, since padding may hold anything. None if the lengths do not fit.
std::optional<std::vector<int64_t>> labels_in_use(const Arguments& call) {
  const Tensor& targets = call["targets"].toTensor();
  const std::vector<int64_t> all = integers_of(targets);
  std::vector<int64_t> used;
  int64_t start = 0;
  for (const int64_t length : integers_of(call["target_lengths"])) {
    const int64_t room = targets.dim() == 2 ? targets.size(1) : length;
    if (length < 0 || length > room || room > std::ssize(all) - start) return std::nullopt;
    used.insert(used.end(), all.begin() + start, all.begin() + start + length);
    start += room;
  }
  return used;
}

void check_labels(const Arguments& call) {
  const int64_t classes = call["log_probs"].toTensor().size(-1);
  for (const int64_t label : labels_in_use(call).value_or(std::vector<int64_t>())) {
    TORCH_CHECK(label >= 0 && label < classes, "ctc_loss: expected targets to be in the range [0, ",
                classes, "), but found ", label);
  }
}

// Only the forward op checks these.
void check_ctc_lengths(const Arguments& call) {
  const Tensor &targets = call["targets"].toTensor(), &alphas = call["log_alpha"].toTensor();
  TORCH_CHECK((targets.dim() == 1 || targets.dim() == 2) && labels_in_use(call),
              "ctc_loss: target_lengths do not fit targets of shape ", targets.sizes());
  for (const int64_t length : integers_of(call["target_lengths"])) {
    TORCH_CHECK(2 * length < alphas.size(2), "ctc_loss: a target of length ", length,
                " does not fit log_alpha of shape ", alphas.sizes());
  }
  for (const int64_t length : integers_of(call["input_lengths"])) {
    TORCH_CHECK(length >= 0 && length <= alphas.size(1),
                "Expected input_lengths to have value at most ", alphas.size(1), ", but got value ",
                length);
  }
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  for (const auto& [op, training, deviation] :
       {std::tuple{"native_batch_norm_backward", "train", "save_invstd"},
        {"batch_norm_backward", "update", "save_var"}}) {
    require(table, {op},
            {shaped({"grad_out"}, shape_of("input")), filled({"input"}),
             when(training, true,
                  {given({"save_mean", deviation}),
                   counted({"save_mean", deviation}, size_of("input", 1))}),
             when(training, false, {given({"running_mean", "running_var"})})});
  }
  require(table, {"native_layer_norm_backward"},
          {counted({"grad_out"}, numel_of("input")), counted({"mean", "rstd"}, normalized_rows)});
  require(table, {"native_group_norm_backward"}, {at_least({"group"}, 1)});
  require(table, {"_weight_norm_interface_backward"},
          {counted({"grad_w"}, numel_of("saved_v")),
           counted({"saved_g", "saved_norms"}, weight_norm_count), filled({"saved_g"})});
  table.add(structure, {"_weight_norm_interface_backward"}, on_contiguous({"grad_w"}));

  require(table,
          {"_softmax_backward_data.*", "_log_softmax_backward_data.*", "_masked_softmax_backward"},
          {counted({"grad_output"}, numel_of("output"))});

  require(table, {"_cdist_backward"},
          {sized({"x2"}, -1, size_of("x1", -1)), counted({"grad", "cdist"}, pairs_across)});
  require(table, {"_pdist_backward"},
          {ranked({"self"}, exactly(2)), shaped({"grad", "pdist"}, pairs_within)});
  table.add(cuda_rule, {"_pdist_backward"}, pdist_gradient_of_nothing);

  require(table, {"nll_loss_backward.*", "nll_loss2d_backward.*"}, {check_target_classes});
  require(table, {"multi_margin_loss_backward.*"},
          {when("reduction", at::Reduction::None, {counted({"grad_output"}, numel_of("target"))})});
  require(table, {"multi_margin_loss_backward.*", "multilabel_margin_loss_backward.*"},
          {check_has_gradient});
  require(table, {"_ctc_loss.*", "_cudnn_ctc_loss.*"}, {check_labels});
  require(table, {"_ctc_loss_backward.*"},
          {ranked({"log_probs", "log_alpha"}, exactly(3)), filled({"log_probs"}),
           counted({"grad", "neg_log_likelihood", "input_lengths", "target_lengths"},
                   size_of("log_probs", 1)),
           sized({"log_alpha"}, 0, size_of("log_probs", 1)),
           sized({"log_alpha"}, 1, size_of("log_probs", 0)),
           below({"blank"}, size_of("log_probs", 2)), check_ctc_lengths, check_labels});
}

AMPDEV_DEVICE_OPS(table) {
  require(table, {"_batch_norm_impl_index_backward"}, {check_has_channels});
}

}  // namespace torch_ampdev::ops

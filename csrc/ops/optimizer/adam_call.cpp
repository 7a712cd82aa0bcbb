#include "ops/optimizer/adam_call.h"

#include "compat/foreach.h"
#include "ops/direct.h"
#include "ops/pointwise/formulas.h"

namespace torch_ampdev::ops {
namespace {

float float_in(const Tensor& tensor) { return *tensor.const_data_ptr<float>(); }

}  // namespace

AdamCall::AdamCall(const Arguments& call)
    : call_(call),
      used_lists_(call["amsgrad"].toBool() ? kSteps : kLargestSquares),
      learning_rate_(call.tensor("lr")),
      gradient_scale_(call.tensor("grad_scale")),
      found_inf_(call.tensor("found_inf")) {
  for (int list = 0; list < kLists; ++list) lists_[list] = call.values[list].toListRef();
}

bool AdamCall::suits_our_kernel() const {
  const size_t count = lists_[kWeights].size();
  for (int list = 0; list < kLists; ++list) {
    if (lists_[list].size() != (list < used_lists_ || list == kSteps ? count : 0)) return false;
  }
  if (count == 0) return false;
  for (size_t item = 0; item < count; ++item) {
    if (!has_alike_tensors(item) || !is_one_float(tensor_at(kSteps, item))) return false;
  }
  const at::ScalarType type = tensor_at(kWeights, 0).scalar_type(),
                       state_type = tensor_at(kMeans, 0).scalar_type();
  const auto is_absent_or_one_float = [&](const Tensor& x) {
    return !x.defined() || is_one_float(x);
  };
  return is_computed_in_float(type) &&
         (state_type == type ||
          (compat::kFusedAdamMixesDtypes && type == at::kFloat && state_type == at::kBFloat16)) &&
         is_absent_or_one_float(learning_rate_) && is_absent_or_one_float(gradient_scale_) &&
         is_absent_or_one_float(found_inf_);
}

bool AdamCall::is_one_float(const Tensor& tensor) const {
  return is_block(tensor) && tensor.numel() == 1 && tensor.dtype() == at::kFloat &&
         tensor.device() == tensor_at(kWeights, 0).device();
}

bool AdamCall::has_alike_tensors(size_t item) const {
  for (int list = 0; list < used_lists_; ++list) {
    const Tensor &tensor = tensor_at(list, item),
                 &first = tensor_at(list < kMeans ? kWeights : kMeans, 0);
    if (!is_block(tensor) || tensor.dtype() != first.dtype() ||
        tensor.device() != tensor_at(kWeights, 0).device() ||
        !are_laid_out_alike(tensor, tensor_at(kWeights, item))) {
      return false;
    }
  }
  return true;
}

kernels::FusedAdamRule AdamCall::rule() const {
  const auto number = [&](const char* name) { return static_cast<float>(call_[name].toDouble()); };
  return {.format = *format_of(tensor_at(kWeights, 0).scalar_type()),
          .state_format = *format_of(tensor_at(kMeans, 0).scalar_type()),
          .learning_rate = learning_rate_.defined() ? float_in(learning_rate_) : number("lr"),
          .beta1 = number("beta1"),
          .beta2 = number("beta2"),
          .weight_decay = number("weight_decay"),
          .epsilon = number("eps"),
          .gradient_scale =
              gradient_scale_.defined() ? std::optional(float_in(gradient_scale_)) : std::nullopt,
          .decouples_decay = call_.family() == "_fused_adamw",
          .maximizes = call_["maximize"].toBool()};
}

void AdamCall::run() const {
  std::vector<kernels::FusedAdamRow> rows;
  rows.reserve(lists_[kWeights].size());
  for (size_t item = 0; item < lists_[kWeights].size(); ++item) {
    const auto written = [&](List list) {
      void* const data = tensor_at(list, item).mutable_data_ptr();
      runtime::recent_writes.add(tensor_at(list, item), call_.op.operator_name());
      return data;
    };
    rows.push_back(
        {.count = tensor_at(kWeights, item).numel(),
         .weights = written(kWeights),
         .gradients = gradient_scale_.defined()
                          ? written(kGradients)
                          : const_cast<void*>(tensor_at(kGradients, item).const_data_ptr()),
         .means = written(kMeans),
         .squares = written(kSquares),
         .largest_squares = used_lists_ > kLargestSquares ? written(kLargestSquares) : nullptr,
         .step = float_in(tensor_at(kSteps, item))});
  }
  if (!found_inf_.defined() || float_in(found_inf_) != 1) kernels::step_fused_adam(rule(), rows);
}

}  // namespace torch_ampdev::ops

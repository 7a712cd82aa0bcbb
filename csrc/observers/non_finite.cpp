#include "observers/non_finite.h"

#include <ATen/ATen.h>

#include <cmath>

#include "bridge/aliases.h"
#include "kernels/elementwise/unscale.h"
#include "ops/formats.h"

namespace torch_ampdev::observers {
namespace {

using bridge::Call;
using bridge::Stack;

// Collectives write after they return. CTC works in log space, where -inf means "no such path".
bool is_exempt(const c10::OperatorName& op) {
  return op.name.starts_with("c10d::") || op.name.starts_with("_c10d_functional::") ||
         bridge::family_of(op) == "_ctc_loss";
}

bool is_non_finite_number(const c10::IValue& value) {
  if (value.isDouble()) return !std::isfinite(value.toDouble());
  if (!value.isComplexDouble()) return false;
  const c10::complex<double> number = value.toComplexDouble();
  return !std::isfinite(number.real()) || !std::isfinite(number.imag());
}

}  // namespace

at::Tensor stored_values(const at::Tensor& tensor) {
  at::Tensor values = bridge::is_any_sparse(tensor) ? bridge::sparse_parts(tensor).back() : tensor;
  if (!(values.is_floating_point() || values.is_complex()) || values.layout() != at::kStrided ||
      values.scalar_type() == at::kFloat4_e2m1fn_x2 || values.numel() == 0 ||
      values._is_zerotensor()) {
    return {};
  }
  if (values.is_conj()) values = values.conj();
  if (values.is_neg()) values = values._neg_view();
  if (values.is_complex()) values = at::view_as_real(values);
  for (int64_t dim = 0; dim < values.dim(); ++dim) {
    if (values.stride(dim) == 0) values = values.narrow(dim, 0, 1);
  }
  return values;
}

bool is_finite(const at::Tensor& tensor) {
  at::Tensor values = stored_values(tensor);
  if (!values.defined()) return true;
  if (!ops::format_of(values.scalar_type())) values = values.to(at::kFloat);
  if (!values.is_non_overlapping_and_dense()) values = values.contiguous();
  return kernels::all_finite(values.const_data_ptr(), values.numel(),
                             *ops::format_of(values.scalar_type()));
}

NonFiniteCheck::NonFiniteCheck(const Call& call) : is_itemwise_(call.effects.is_itemwise()) {
  const c10::FunctionSchema& schema = call.op.schema();
  is_result_judged_.resize(schema.returns().size());
  if (is_exempt(call.op.operator_name())) return;

  // A result that aliases an argument is a view, or is judged as that argument.
  for (size_t result = 0; result < schema.returns().size(); ++result) {
    is_result_judged_[result] =
        !schema.returns()[result].alias_info() && bridge::Effects::computes(call, result);
  }
  for (size_t position = 0; position < call.values.size(); ++position) {
    const c10::IValue& value = call.values[position];
    const bool is_on_cpu = value.isTensor() && bridge::was_on_cpu(value.toTensor());
    if (call.writes(position) && !is_on_cpu) collect(value, outputs_);
    if (!call.reads(position)) continue;
    collect(value, unscanned_inputs_);
    if (is_non_finite_number(value)) non_finite_items_.insert(kEveryItem);
    for (size_t item = 0; value.isList() && item < value.toListRef().size(); ++item) {
      if (is_non_finite_number(value.toListRef()[item])) {
        non_finite_items_.insert(is_itemwise_ ? item : kEveryItem);
      }
    }
  }
  // Inputs that cannot be overwritten are scanned only if an output turns out to be non-finite.
  if (!outputs_.empty()) scan_inputs();
}

std::vector<NonFiniteCheck::Operand> NonFiniteCheck::judged(const Stack& results) const {
  std::vector<Operand> outputs = outputs_;
  for (size_t result = 0; result < results.size(); ++result) {
    if (is_result_judged_.at(result)) collect(results[result], outputs);
  }
  return outputs;
}

std::vector<at::Tensor> NonFiniteCheck::outputs(const Stack& results) const {
  std::vector<at::Tensor> tensors;
  for (const Operand& output : judged(results)) tensors.push_back(output.tensor);
  return tensors;
}

std::vector<at::Tensor> NonFiniteCheck::newly_non_finite(const Stack& results) {
  std::vector<at::Tensor> found;
  for (const auto& [tensor, item] : judged(results)) {
    if (!had_finite_inputs(item) || is_finite(tensor)) continue;
    scan_inputs();
    if (had_finite_inputs(item)) found.push_back(tensor);
  }
  return found;
}

void NonFiniteCheck::collect(const c10::IValue& value, std::vector<Operand>& operands) const {
  const auto add = [&](const c10::IValue& holder, size_t item) {
    bridge::for_each_tensor(holder,
                            [&](const at::Tensor& tensor) { operands.push_back({tensor, item}); });
  };
  if (!is_itemwise_ || !value.isList()) return add(value, kEveryItem);
  for (size_t item = 0; item < value.toListRef().size(); ++item) add(value.toListRef()[item], item);
}

void NonFiniteCheck::scan_inputs() {
  for (const auto& [tensor, item] : std::exchange(unscanned_inputs_, {})) {
    if (!is_finite(tensor)) non_finite_items_.insert(item);
  }
}

bool NonFiniteCheck::had_finite_inputs(size_t item) const {
  if (item == kEveryItem) return non_finite_items_.empty();
  return !non_finite_items_.contains(item) && !non_finite_items_.contains(kEveryItem);
}

}  // namespace torch_ampdev::observers

#include "host/widen.h"

#include <ATen/ATen.h>

#include "host/copy.h"
#include "host/formats.h"

namespace torch_ampdev::host {
namespace {

// The 16-bit dtype of the floating-point and complex tensors' values, if they all have the same
// one.
std::optional<at::ScalarType> shared_narrow_type(const bridge::Stack& stack) {
  std::optional<at::ScalarType> type;
  for (const c10::IValue& value : stack) {
    if (!value.isTensor() || !value.toTensor().defined()) continue;
    const at::Tensor& tensor = value.toTensor();
    if (!tensor.is_floating_point() && !tensor.is_complex()) continue;
    const at::ScalarType real = c10::toRealValueType(tensor.scalar_type());
    if (!is_16_bit_float(real) || (type && *type != real)) return std::nullopt;
    type = real;
  }
  return type;
}

}  // namespace

at::Tensor widened(const at::Tensor& tensor) {
  if (!tensor.defined()) return tensor;
  if (tensor.scalar_type() == at::kComplexHalf) return cast_to(tensor, at::kComplexFloat);
  return is_16_bit_float(tensor.scalar_type()) ? cast_to(tensor, at::kFloat) : tensor;
}

void widen_to_float(const bridge::Call& call, bridge::Stack& stack) {
  const auto type = shared_narrow_type(stack);
  if (!type) return call.run_cpu_kernel(stack);

  struct Output {
    at::Tensor narrow;
    at::Tensor wide;
  };
  std::vector<Output> outputs;
  for (size_t position = 0; position < stack.size(); ++position) {
    if (!stack[position].isTensor()) continue;
    const at::Tensor narrow = stack[position].toTensor();
    if (!narrow.defined() || c10::toRealValueType(narrow.scalar_type()) != *type) continue;
    const c10::Argument& argument = call.op.schema().arguments()[position];
    const at::ScalarType wide_type = narrow.is_complex() ? at::kComplexFloat : at::kFloat;
    stack[position] = argument.is_out() ? at::empty_like(narrow, wide_type) : widened(narrow);
    if (bridge::is_written(argument)) outputs.push_back({narrow, stack[position].toTensor()});
  }

  call.run_cpu_kernel(stack);

  for (const auto& [narrow, wide] : outputs) {
    if (narrow.sizes() != wide.sizes()) narrow.resize_(wide.sizes(), wide.suggest_memory_format());
    copy_into(narrow, wide);
  }
  for (c10::IValue& result : stack) {
    if (!result.isTensor()) continue;
    const at::Tensor wide = result.toTensor();
    if (!wide.defined() || c10::toRealValueType(wide.scalar_type()) != at::kFloat) continue;
    const auto output =
        std::ranges::find_if(outputs, [&](auto& o) { return o.wide.is_same(wide); });
    const at::ScalarType narrow_type = wide.is_complex() ? c10::toComplexType(*type) : *type;
    result = output == outputs.end() ? cast_to(wide, narrow_type) : output->narrow;
  }
}

}  // namespace torch_ampdev::host

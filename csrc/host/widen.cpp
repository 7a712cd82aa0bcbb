#include "host/widen.h"

#include <ATen/ATen.h>
#include <ATen/MemoryOverlap.h>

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

// ATen cannot find these among the copies.
void check_overlaps(const std::vector<c10::Argument>& arguments, const bridge::Stack& stack) {
  for (size_t position = 0; position < stack.size(); ++position) {
    if (!bridge::is_written(arguments[position])) continue;
    bridge::for_each_tensor(stack[position], [&](const at::Tensor& output) {
      for (const c10::IValue& value : stack) {
        bridge::for_each_tensor(
            value, [&](const at::Tensor& other) { at::assert_no_partial_overlap(output, other); });
      }
    });
  }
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

  const auto& arguments = call.op.schema().arguments();
  check_overlaps(arguments, stack);
  struct Copy {
    at::Tensor narrow;
    at::Tensor wide;
  };
  std::vector<Copy> copies, outputs;
  for (size_t position = 0; position < stack.size(); ++position) {
    if (!stack[position].isTensor()) continue;
    const at::Tensor narrow = stack[position].toTensor();
    if (!narrow.defined() || c10::toRealValueType(narrow.scalar_type()) != *type) continue;
    // ATen must still see that an output is also an input.
    auto copy =
        std::ranges::find_if(copies, [&](const Copy& c) { return c.narrow.is_same(narrow); });
    if (copy == copies.end()) {
      const at::ScalarType wide_type = narrow.is_complex() ? at::kComplexFloat : at::kFloat;
      copy = copies.insert(copy,
                           {narrow, arguments[position].is_out() ? at::empty_like(narrow, wide_type)
                                                                 : widened(narrow)});
    }
    stack[position] = copy->wide;
    if (bridge::is_written(arguments[position])) outputs.push_back(*copy);
  }

  call.run_cpu_kernel(stack);

  for (const auto& [narrow, wide] : outputs) {
    if (narrow.sizes() != wide.sizes()) {
      narrow.resize_(wide.sizes());
      if (wide.is_non_overlapping_and_dense()) narrow.as_strided_(wide.sizes(), wide.strides());
    }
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

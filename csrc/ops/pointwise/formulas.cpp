#include "ops/pointwise/formulas.h"

#include <ATen/EmptyTensor.h>
#include <ATen/native/TypeProperties.h>

#include "bridge/aliases.h"

namespace torch_ampdev::ops {
namespace {

// An activation on a small tensor, for which an iterator would take longer than the work.
bool is_one_short_row(at::TensorList inputs) {
  const Tensor& x = inputs[0];
  return inputs.size() == 1 && x.dim() > 0 && x.numel() < at::internal::GRAIN_SIZE &&
         x.is_contiguous() && is_computed_in_float(x.scalar_type());
}

Tensor evaluate_short_row(kernels::FormulaRow row, const Tensor& x) {
  Tensor result = at::detail::empty_cpu(x.sizes(), x.scalar_type());
  row.format = *format_of(x.scalar_type());
  row.terms[0].data = x.const_data_ptr();
  row.count = x.numel();
  row.out = result.mutable_data_ptr();
  kernels::evaluate(row);
  return result;
}

}  // namespace

at::ScalarType promoted_type(at::TensorList inputs) {
  const at::ScalarType first = inputs.front().scalar_type();
  const auto is_alike = [&](const Tensor& input) { return input.scalar_type() == first; };
  return std::ranges::all_of(inputs, is_alike) ? first : at::native::result_type(inputs);
}

at::TensorIterator promoting_iterator(const Tensor& out, at::TensorList inputs) {
  at::TensorIteratorConfig config;
  config.promote_inputs_to_common_dtype(true)
      .cast_common_dtype_to_outputs(true)
      .enforce_safe_casting_to_output(true)
      .add_output(out);
  for (const Tensor& input : inputs) config.add_const_input(input);
  return config.build();
}

Stack evaluate_formula(const Call& call, kernels::Formula formula, at::TensorList inputs,
                       float alpha, c10::ArrayRef<float> constants) {
  const Tensor out = call.destination();
  kernels::FormulaRow common{formula, {}, alpha};
  for (size_t index = 0; index < constants.size(); ++index) {
    common.terms[inputs.size() + index].scalar = constants[index];
  }
  if (!out.defined() && is_one_short_row(inputs))
    return Stack{evaluate_short_row(common, inputs[0])};
  at::TensorIterator iterator = promoting_iterator(out, inputs);
  common.format = *format_of(iterator.common_dtype());
  c10::SmallVector<int, 3> in_memory;
  for (int index = 0; index < std::ssize(inputs); ++index) {
    if (inputs[index].dim() == 0 && bridge::was_on_cpu(inputs[index])) {
      common.terms[index].scalar = inputs[index].item().toDouble();
    } else {
      in_memory.push_back(index);
    }
  }
  const int shift = std::countr_zero(c10::elementSize(iterator.common_dtype()));
  const auto evaluate_row = [&](const auto& start, const int64_t* bytes, int64_t count) {
    kernels::FormulaRow row = common;
    for (const int index : in_memory)
      row.terms[index] = {start(index + 1), bytes[index + 1] >> shift};
    row.count = count;
    row.out = start(0);
    row.out_stride = bytes[0] >> shift;
    kernels::evaluate(row);
  };
  iterator.for_each(by_rows(iterator, evaluate_row));
  iterator.cast_outputs();
  return Stack{out.defined() ? out : iterator.output()};
}

}  // namespace torch_ampdev::ops

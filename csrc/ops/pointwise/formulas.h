// Two ways to compute an elementwise op by a formula of our own. Both broadcast and promote as ATen
// does, and write to the call's destination if it has one.
#pragma once

#include <ATen/OpMathType.h>

#include "kernels/elementwise/formula.h"
#include "ops/operands.h"
#include "ops/prelude.h"

namespace torch_ampdev::ops {

inline bool is_computed_in_float(at::ScalarType type) {
  return type == at::kFloat || is_16_bit_float(type);
}

at::ScalarType promoted_type(at::TensorList inputs);

// The iterator refers to the tensors, and does not keep them alive.
at::TensorIterator promoting_iterator(const Tensor& out, at::TensorList inputs);

// With the vector kernel. The promoted dtype is one that is computed in float. A CPU scalar keeps
// fp32's precision, and so do the `constants`, which are the formula's terms after the inputs.
Stack evaluate_formula(const Call& call, kernels::Formula formula, at::TensorList inputs,
                       float alpha = 1, c10::ArrayRef<float> constants = {});

// One value at a time, in fp64 for fp64 and otherwise in fp32. It leaves integers and complex
// numbers to ATen.
template <size_t kInputs>
Results map_values(const Call& call, const std::array<Tensor, kInputs>& inputs,
                   const auto& function) {
  const at::ScalarType type = promoted_type(inputs);
  if (!format_of(type)) return kLeaveToAten;
  const Tensor out = call.destination();
  at::TensorIterator iterator = promoting_iterator(out, inputs);
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, type, "map_values", [&] {
    const auto map_row = [&](const auto& start, const int64_t* bytes, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        const auto value = [&](int operand) -> scalar_t& {
          return *reinterpret_cast<scalar_t*>(start(operand) + i * bytes[operand]);
        };
        std::array<at::opmath_type<scalar_t>, kInputs> values;
        for (size_t input = 0; input < kInputs; ++input) values[input] = value(input + 1);
        value(0) = std::apply(function, values);
      }
    };
    iterator.for_each(by_rows(iterator, map_row));
  });
  iterator.cast_outputs();
  return Stack{out.defined() ? out : iterator.output()};
}

}  // namespace torch_ampdev::ops

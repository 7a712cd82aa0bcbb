// Arithmetic with a scalar. CUDA keeps a Python or CPU scalar in fp32, where the CPU may round it
// to 16 bits. It rounds a scalar that lives on the device, where the CPU may keep it in fp32.
#include <ATen/ScalarOps.h>

#include "bridge/aliases.h"
#include "ops/checks.h"
#include "ops/pointwise/formulas.h"
#include "ops/pointwise/integer_division.h"
#include "ops/widen.h"

namespace torch_ampdev::ops {
namespace {

using bridge::was_on_cpu;

// The dtype that the operands promote to, if it has 16 bits.
std::optional<at::ScalarType> narrow_result_type(const Tensor& a, const Tensor& b) {
  if (!is_16_bit_float(a.scalar_type()) && !is_16_bit_float(b.scalar_type())) return std::nullopt;
  const at::ScalarType type = at::native::result_type(a, b);
  return is_16_bit_float(type) ? std::optional(type) : std::nullopt;
}

template <int kSign>
Results add_in_float(const Call& call, const Tensor& a, const Tensor& b, const IValue& factor) {
  if (!narrow_result_type(a, b)) return kLeaveToAten;
  const Scalar alpha = factor.toScalar();
  const bool is_refused = alpha.isComplex() || alpha.isBoolean() ||
                          (kSign < 0 && (a.dtype() == at::kBool || b.dtype() == at::kBool));
  if (is_refused || (!was_on_cpu(a) && !was_on_cpu(b) && alpha.equal(1))) return kLeaveToAten;
  return evaluate_formula(call, kernels::Formula::add, {a, b}, kSign * alpha.toFloat());
}

Results subtract_reversed(const Call& call, const Tensor& self, const Tensor& other,
                          const IValue& alpha) {
  return add_in_float<-1>(call, other, self, alpha);
}

// The CPU's products and quotients read a second operand of one element in fp32, wherever it lives.
Results round_device_scalar(const Call& call, const Tensor& a, const Tensor& b) {
  const auto type = b.numel() == 1 && !was_on_cpu(b) ? narrow_result_type(a, b) : std::nullopt;
  if (!type) return kLeaveToAten;
  return call.run_cpu_kernel(call.with({{"other", b.to(*type)}}));
}

Results multiply_by_scalar(const Call& call, const Tensor& a, const Tensor& b) {
  if (!narrow_result_type(a, b)) return kLeaveToAten;
  if (!was_on_cpu(a)) return round_device_scalar(call, a, b);
  return call.run_cpu_kernel(call.with({{"self", b}, {"other", a}}));
}

// CUDA's remainder and quotient are in fp32, where the CPU rounds each to 16 bits.
Results divide_and_floor(const Call& call, const Tensor& a, const Tensor& b) {
  if (Results by_zero = divide_integers_by_zero(call)) return by_zero;
  const bool are_alike = a.dim() > 0 && b.dim() > 0 && a.dtype() == b.dtype();
  return are_alike ? widen_to_float(call) : round_device_scalar(call, a, b);
}

// In every floating dtype, CUDA divides by a CPU scalar by multiplying by its reciprocal.
Results divide_by_scalar(const Call& call, const Tensor& self, const Tensor& divisor,
                         std::optional<std::string_view> rounding) {
  if (rounding == "floor") return divide_and_floor(call, self, divisor);
  if (Results by_zero = rounding ? divide_integers_by_zero(call) : kLeaveToAten) return by_zero;
  if (!was_on_cpu(divisor) || rounding || self.is_complex() || divisor.is_complex()) {
    return round_device_scalar(call, self, divisor);
  }
  const Tensor reciprocal = at::native::wrapped_scalar_tensor(1 / divisor.item().toDouble());
  const at::ScalarType promoted = at::native::result_type(self, divisor);
  if (at::isFloatingType(promoted) && promoted != at::native::result_type(self, reciprocal)) {
    return kLeaveToAten;
  }
  Tensor out = call.destination();
  return Stack{out.defined() ? at::mul_out(out, self, reciprocal) : at::mul(self, reciprocal)};
}

// For the exponents 2, 3 and -2, CUDA multiplies, and rounds each product.
Results power_by_products(const Call& call, const Tensor& base, const Scalar& exponent) {
  Tensor out = call.destination();
  if (!is_16_bit_float(base.scalar_type()) || out.dtype() != base.dtype() || exponent.isComplex() ||
      !(exponent.equal(2) || exponent.equal(3) || exponent.equal(-2))) {
    return kLeaveToAten;
  }
  if (exponent.equal(-2)) return Stack{at::reciprocal_out(out, base * base)};
  return Stack{at::mul_out(out, exponent.equal(2) ? base : base * base, base)};
}

// CUDA scales the product or the quotient, where the CPU scales `b` first, which can overflow.
template <kernels::Formula kFormula>
Results add_scaled_pair(const Call& call, const Tensor& a, const Tensor& b, const Tensor& c,
                        const Scalar& value) {
  const bool divides_integers = kFormula == kernels::Formula::addcdiv &&
                                is_integer(b.scalar_type()) && is_integer(c.scalar_type());
  if (divides_integers || value.isComplex() || !is_computed_in_float(promoted_type({a, b, c}))) {
    return kLeaveToAten;
  }
  return evaluate_formula(call, kFormula, {a, b, c}, value.toFloat());
}

// ATen's vector code gives NaN where the quotient overflows.
template <bool kHasDivisorsSign>
Results exact_remainder(const Call& call, const IValue& dividend, const IValue& divisor) {
  if (Results by_zero = divide_integers_by_zero(call)) return by_zero;
  const auto tensor_of = [](const IValue& value) {
    return value.isTensor() ? value.toTensor()
                            : at::native::wrapped_scalar_tensor(value.toScalar());
  };
  return map_values<2>(call, {tensor_of(dividend), tensor_of(divisor)}, [](auto a, auto b) {
    const auto rest = std::fmod(a, b);
    return kHasDivisorsSign && rest != 0 && (b < 0) != (rest < 0) ? rest + b : rest;
  });
}

void refuse_narrow_igamma(const Tensor& a, const Tensor& b) {
  check_kernel_dtype("igamma_cuda", at::native::result_type(a, b), !narrow_result_type(a, b));
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.add(cuda_rule, {"add.*"}, add_in_float<1>);
  table.add(cuda_rule, {"sub.*"}, add_in_float<-1>);
  table.add(cuda_rule, {"rsub.Tensor"}, subtract_reversed);
  table.add(cuda_rule, {"mul.*"}, multiply_by_scalar);
  table.add(cuda_rule, {"div.*"}, divide_by_scalar);
  table.add(cuda_rule, {"floor_divide.*"}, divide_and_floor);
  table.add(cuda_rule, {"pow.Tensor_Scalar_out"}, power_by_products);
  table.add(cuda_rule, {"addcmul.*"}, add_scaled_pair<kernels::Formula::addcmul>);
  table.add(cuda_rule, {"addcdiv.*"}, add_scaled_pair<kernels::Formula::addcdiv>);
  table.add(cuda_rule, {"fmod.*"}, exact_remainder<false>);
  table.add(cuda_rule, {"remainder.*"}, exact_remainder<true>);
  table.add(cuda_rule, {"xlogy.*", "special_xlog1py.*"},
            widen_to_float);  // The CPU rounds the log.
  table.check(cuda_rule, {"igamma.*", "igammac.*"}, refuse_narrow_igamma);
  table.check(cuda_rule, {"_add_relu.*"}, refuse_cpu_only_op);
}

}  // namespace torch_ampdev::ops

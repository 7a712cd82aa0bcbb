// Activations and their gradients, where CUDA's formula is not the CPU's.
#include "compat/release.h"
#include "ops/pointwise/formulas.h"

namespace torch_ampdev::ops {
namespace {

// CUDA holds the bounds in fp32, where the CPU refuses one that is too large for fp16.
Results clamp_between(const Call& call, const Tensor& self, const IValue& low, const IValue& high) {
  const Tensor out = call.destination();
  const auto is_real = [](const IValue& bound) {
    return bound.isNone() || bound.isInt() || (bound.isDouble() && !std::isnan(bound.toDouble()));
  };
  if (!is_computed_in_float(self.scalar_type()) || (out.defined() && out.dtype() != self.dtype()) ||
      !is_real(low) || !is_real(high) || (low.isNone() && high.isNone())) {
    return kLeaveToAten;
  }
  const auto bound = [](const IValue& given, float absent) {
    const float value = given.isNone() ? absent : given.toScalar().toFloat();
    // -0 is the lowest zero, so as the lower bound it changes no zero. 0 does the same above.
    return value == 0 && compat::kClampKeepsSignOfZero ? std::copysign(0.F, absent) : value;
  };
  return evaluate_formula(call, kernels::Formula::clamp, {self}, 1,
                          {bound(low, -INFINITY), bound(high, INFINITY)});
}

Results clamp_from_above(const Call& call, const Tensor& self, const IValue& high) {
  return clamp_between(call, self, {}, high);
}

Results rectify(const Call& call, const Tensor& self) { return clamp_between(call, self, 0, {}); }

// CUDA compares with the limit in the tensor's dtype, where the CPU keeps it in fp32.
auto with_rounded(std::string_view limit) {
  return [=](const Call& call) -> Results {
    const at::ScalarType type = call["self"].toTensor().scalar_type();
    const Scalar given = call[limit].toScalar();
    if (!is_16_bit_float(type) || given.equal(0)) return kLeaveToAten;
    const double rounded = type == at::kHalf ? float{given.toHalf()} : float{given.toBFloat16()};
    return call.run_cpu_kernel(call.with({{limit, rounded}}));
  };
}

// Near saturation, rounding each step to 16 bits leaves few of the gradient's digits.
template <kernels::Formula kFormula>
Results stepwise_gradient(const Call& call, const Tensor& upstream, const Tensor& output) {
  if (!is_16_bit_float(promoted_type({upstream, output}))) return kLeaveToAten;
  return evaluate_formula(call, kFormula, {upstream, output});
}

// At -0 and at the ends, the CPU gives an infinity of the gradient's sign, and CUDA divides.
Results logit_gradient(const Call& call, const Tensor& upstream, const Tensor& input,
                       std::optional<double> eps) {
  return map_values<2>(call, {upstream, input}, [eps = eps.value_or(-1)]<typename T>(T dy, T x) {
    const T low = eps < 0 ? 0 : eps, outside = eps < 0 ? NAN : 0;
    return x < low || x > 1 - low ? outside : dy / (x * (1 - x));
  });
}

// CUDA multiplies by fp32's sixth, in fp64 too.
template <bool kIsSwish>
Results hard_gate(const Call& call, const Tensor& self) {
  const Tensor out = call.destination();
  if (self.dtype() != at::kDouble || (out.defined() && out.dtype() != at::kDouble))
    return kLeaveToAten;
  return map_values<1>(call, {self}, [](double x) {
    return (kIsSwish ? x : 1) * std::clamp(x + 3, 0.0, 6.0) * (1.F / 6);
  });
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  using enum kernels::Formula;
  table.add(cuda_rule, {"clamp.*", "clamp_min.*", "hardtanh.*"}, clamp_between);
  table.add(cuda_rule, {"clamp_max.*"}, clamp_from_above);
  table.add(cuda_rule, {"relu.*"}, rectify);
  table.add(cuda_rule, {"threshold.*", "threshold_backward.*"}, with_rounded("threshold"));
  table.add(cuda_rule, {"hardsigmoid.*"}, hard_gate<false>);
  table.add(cuda_rule, {"hardswish.*"}, hard_gate<true>);
  table.add(cuda_rule, {"softshrink.*"}, with_rounded("lambd"));
  table.add(cuda_rule, {"sigmoid_backward.*"}, stepwise_gradient<sigmoid_backward>);
  table.add(cuda_rule, {"tanh_backward.*"}, stepwise_gradient<tanh_backward>);
  table.add(cuda_rule, {"logit_backward.*"}, logit_gradient);
}

}  // namespace torch_ampdev::ops

// gelu(x) = x * gate(x). The gate is (1 + erf) / 2 or (1 + tanh) / 2, added up in that form as on
// CUDA, so that it reaches 0 where a GPU's does.

#include "kernels/arch/elements.h"
#include "kernels/arch/lane_math.h"
#include "kernels/table.h"

namespace torch_ampdev::kernels::AMPDEV_ISA {
namespace {

using std::numbers::inv_sqrtpi_v;
using std::numbers::sqrt2_v;

struct Gate {
  Floats value;
  Floats slope;
};

// Minimax fits of the normal distribution's tail divided by t * exp(-x * x / 2). The relative error
// is 7e-8 for fp32, and 1.4e-6 for the 16-bit formats.
template <typename T>
[[gnu::always_inline]] inline Floats tail_series(Floats t) {
  if constexpr (std::is_same_v<T, float>) {
    return polynomial(t, 0.139621407F, 0.139861852F, 0.11983303F, 0.105507284F, -0.0231079459F,
                      0.159171149F, -0.255711347F, 0.143970162F, -0.0291455854F);
  } else {
    return polynomial(t, 0.139779793F, 0.136905182F, 0.142544126F, 0.011635277F, 0.20592102F,
                      -0.179929215F, 0.0431431532F);
  }
}

template <typename T>
[[gnu::always_inline]] inline Gate normal_gate(Floats x) {
  const Floats gaussian = exponential(x * x * -0.5F);
  const Floats t = 1 / multiply_add(magnitude(x), broadcast(0.35F), broadcast(1));
  const Floats ratio = t * tail_series<T>(t);
  const Floats half_erf = times_sign_of(0.5F - gaussian * ratio, x);
  return {0.5F + half_erf, gaussian * (inv_sqrtpi_v<float> / sqrt2_v<float>)};
}

[[gnu::always_inline]] inline Gate tanh_gate(Floats x) {
  constexpr float kLinear = sqrt2_v<float> * inv_sqrtpi_v<float>;
  constexpr float kCubic = kLinear * 0.044715F;
  const Floats square = x * x;
  const Floats decay = exponential(magnitude(x) * polynomial(square, -2 * kLinear, -2 * kCubic));
  const Floats half_tanh = times_sign_of(0.5F - decay / (1 + decay), x);
  return {0.5F + half_tanh, multiply_add(-half_tanh, half_tanh, broadcast(0.25F)) *
                                polynomial(square, 2 * kLinear, 6 * kCubic)};
}

template <typename T, auto GateOf, bool IsBackward>
[[gnu::flatten]] void apply_gelu(const Gelu problem) {
  T* out = static_cast<T*>(problem.out);
  const T* xs = static_cast<const T*>(problem.x);
  const T* upstream = static_cast<const T*>(problem.upstream);
  const auto apply = [](Floats x, const auto& load_upstream) {
    const Gate gate = GateOf(x);
    if constexpr (IsBackward) {
      return load_upstream() * multiply_add(x, gate.slope, gate.value);
    } else {
      return x * gate.value;
    }
  };
  int64_t i = 0;
  if (problem.out_stride == 1 && problem.x_stride == 1 && problem.upstream_stride == 1) {
    for (; i + kLanes <= problem.count; i += kLanes) {
      store(out + i, apply(load(xs + i), [&] { return load(upstream + i); }));
    }
  }
  for (; i < problem.count; i += kLanes) {
    const int64_t left = problem.count - i;
    const auto read = [&](const T* values, int64_t stride) {
      return load_up_to(values + i * stride, left, stride);
    };
    const Floats result =
        apply(read(xs, problem.x_stride), [&] { return read(upstream, problem.upstream_stride); });
    store_up_to(out + i * problem.out_stride, result, left, problem.out_stride);
  }
}

template <typename T, auto GateOf>
void apply_gate(const Gelu& problem) {
  if (problem.upstream != nullptr) return apply_gelu<T, GateOf, true>(problem);
  apply_gelu<T, GateOf, false>(problem);
}

}  // namespace

void gelu(const Gelu& problem) {
  with_element_type(problem.format, [&]<typename T>() {
    problem.uses_tanh ? apply_gate<T, tanh_gate>(problem) : apply_gate<T, normal_gate<T>>(problem);
  });
}

}  // namespace torch_ampdev::kernels::AMPDEV_ISA

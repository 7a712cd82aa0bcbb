// Functions of one tensor, for which CUDA has other dtypes or other values than the CPU.
#include "compat/release.h"
#include "ops/checks.h"
#include "ops/pointwise/formulas.h"
#include "ops/widen.h"

namespace torch_ampdev::ops {
namespace {

Results widen_if_complex(const Call& call, const Tensor& self) {
  if (self.scalar_type() != at::kComplexHalf) return kLeaveToAten;
  return widen_to_float(call);
}

// ATen's vector code overflows a little before the result does. The C library's does not.
template <auto kFunction>
Results up_to_overflow(const Call& call, const Tensor& self) {
  if (self.is_complex()) return widen_if_complex(call, self);
  const bool is_promoted = is_integer(self.scalar_type());
  return map_values<1>(call, {is_promoted ? self.to(c10::get_default_dtype()) : self}, kFunction);
}

std::optional<Tensor> abs_of_bool(const Call& call, const Tensor& self) {
  Tensor out = call.destination();
  if (self.dtype() != at::kBool || out.dtype() != at::kBool) return kLeaveToAten;
  return at::logical_or_out(out, self, self);
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.add(cuda_only,
            {"acos.*", "acosh.*", "asin.*", "asinh.*", "atan.*", "atanh.*", "cos.*", "exp.*",
             "log.*", "rsqrt.*", "sigmoid.*", "sin.*", "sqrt.*", "tan.*", "tanh.*"},
            widen_if_complex);
  table.add(cuda_only, {"abs.out"}, abs_of_bool);
  table.add(cuda_rule, {"cosh.*"}, up_to_overflow<[](auto x) { return std::cosh(x); }>);
  table.add(cuda_rule, {"sinh.*"}, up_to_overflow<[](auto x) { return std::sinh(x); }>);
  table.add(cuda_rule, {"lgamma.*"}, up_to_overflow<[](auto x) { return std::lgamma(x); }>);
  // The CPU rounds each step.
  table.add(cuda_rule, {"logit.*", "special_entr.*", "special_i0e.*"}, widen_to_float);
  if (!compat::kHas16BitAngle)
    table.check(cuda_rule, {"angle.*"}, lacks("angle_cuda", is_16_bit_float));
  table.keep_small_calls_on_one_thread({"acos.*", "asin.*", "atan.*", "ceil.*", "cos.*", "erf.*",
                                        "exp.*", "expm1.*", "floor.*", "log.*", "log10.*",
                                        "log1p.*", "log2.*", "round.*", "sin.*", "sqrt.*", "tan.*",
                                        "tanh.*", "trunc.*"});
}

}  // namespace torch_ampdev::ops

// The CPU raises ZeroDivisionError. A GPU has no trap for it, and sets every bit of the quotient
// and of the remainder.
#include "ops/pointwise/integer_division.h"

#include <ATen/ScalarOps.h>

#include "compat/integer_division.h"
#include "runtime/hazards.h"

namespace torch_ampdev::ops {
namespace {

Tensor divided_by_zero(const Tensor& dividend, bool floors) {
  if (floors && compat::kFloorDivisionByZeroGivesZero) return at::zeros_like(dividend);
  Tensor result = at::zeros_like(dividend).bitwise_not_();
  if (dividend.dtype() == at::kLong) {
    // Operands that fit in 32 bits take the faster, unsigned division of that width.
    result.masked_fill_(dividend.bitwise_right_shift(32).eq(0), UINT32_MAX);
  }
  // Rounding down takes one off where the signs differ and there is a remainder.
  return floors ? result.sub_(dividend.lt(0).to(dividend.dtype())) : result;
}

}  // namespace

Results divide_integers_by_zero(const Call& call) {
  const IValue& first = call.values[0];
  const Tensor& other = call.values[1].toTensor();
  if (!runtime::is_cuda_mode() || other.is_floating_point()) return kLeaveToAten;
  const Tensor self =
      first.isTensor() ? first.toTensor() : at::native::wrapped_scalar_tensor(first.toScalar());
  const at::ScalarType type = at::native::result_type(self, other);
  if (!at::isIntegralType(type, /*includeBool=*/false) || c10::isBarebonesUnsignedType(type) ||
      self.numel() == 0) {
    return kLeaveToAten;
  }
  const IValue& rounding = call.find("rounding_mode");
  if (call.family() == "div" && rounding.isNone()) return kLeaveToAten;
  const Tensor divisor = other.to(type);
  if ((divisor.numel() == 1 ? divisor : divisor.all()).is_nonzero()) return kLeaveToAten;

  runtime::warn_of_hazard(c10::str(
      call.family(), " divides integers by zero. A GPU raises no error, and its result, which is ",
      "the one given here, means nothing. Replace the zeros first, as with torch.where."));
  const bool floors = call.family() == "floor_divide" || rounding == IValue("floor");
  const Tensor is_zero = divisor.eq(0), undefined = divided_by_zero(self.to(type), floors);
  Stack results = call.run_cpu_kernel(call.with({{"other", divisor.masked_fill(is_zero, 1)}}));
  const Tensor& result = results.front().toTensor();
  result.copy_(at::where(is_zero, undefined.to(result.dtype()), result));
  return results;
}

}  // namespace torch_ampdev::ops

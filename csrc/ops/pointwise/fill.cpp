#include <c10/core/impl/LocalDispatchKeySet.h>

#include "bridge/aliases.h"
#include "ops/prelude.h"
#include "runtime/hazards.h"

namespace torch_ampdev::ops {
namespace {

// CUDA refuses a number that is too large for the dtype. So does the CPU, unless the number is a
// tensor or fills one element, as the scalar of `where` does.
void check_fill_value(const Tensor& self, const IValue& value) {
  const at::ScalarType type = self.scalar_type();
  if (!is_16_bit_float(type)) return;
  if (value.isTensor() ? !bridge::was_on_cpu(value.toTensor()) || value.toTensor().dim() > 0
                       : self.numel() != 1) {
    return;
  }
  // `x[i] = number` makes its scalar with tracing off, and for CUDA it does so on the CPU.
  if (c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::Tracer)) return;
  const double number = (value.isTensor() ? value.toTensor().item() : value.toScalar()).toDouble();
  const bool overflows =
      type == at::kHalf ? c10::overflows<at::Half>(number) : c10::overflows<at::BFloat16>(number);
  AMPDEV_CHECK_AS_CUDA(!overflows, "value cannot be converted to type c10::", type,
                       " without overflow");
}

}  // namespace

AMPDEV_HOST_KERNELS(table) { table.check(cuda_rule, {"fill.*"}, check_fill_value); }

}  // namespace torch_ampdev::ops

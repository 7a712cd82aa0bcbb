#include "ops/copy.h"
#include "ops/widen.h"

namespace torch_ampdev::ops {
namespace {

// The CPU holds the partial products in 16 bits.
std::optional<Tensor> product_in_float(const Call& call, const Tensor& self) {
  const Tensor out = call.destination();
  const at::ScalarType type = call["dtype"].toOptional<at::ScalarType>().value_or(
      (out.defined() ? out : self).scalar_type());
  if (!is_16_bit_float(type)) return kLeaveToAten;
  const Tensor factors = widened(cast_to(self, type));
  const IValue& dim = call.find("dim");
  return cast_to(
      dim.isNone() ? factors.prod() : factors.prod(dim.toInt(), call["keepdim"].toBool()), type);
}

}  // namespace

AMPDEV_HOST_KERNELS(table) { table.add(cuda_rule, {"prod.*"}, product_in_float); }

}  // namespace torch_ampdev::ops

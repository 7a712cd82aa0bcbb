// Reductions of complex numbers, where CUDA's are not the CPU's.
#include "ops/checks.h"

namespace torch_ampdev::ops {
namespace {

std::optional<Tensor> nansum_of_complex(const Call& call, const Tensor& self, const IValue& dims,
                                        bool keeps_dims, std::optional<at::ScalarType> type) {
  if (!self.is_complex()) return kLeaveToAten;
  const Tensor numbers = self.masked_fill(self.isnan(), 0);
  const at::DimVector reduced = dims.isNone() ? at::DimVector() : dims.toDimVector();
  Tensor out = call.destination();
  return out.defined() ? at::sum_out(out, numbers, reduced, keeps_dims, type)
                       : numbers.sum(reduced, keeps_dims, type);
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.add(cuda_only, {"nansum.*"}, nansum_of_complex);
  table.check(cuda_rule, {"aminmax.*"}, lacks("aminmax_cuda", at::isComplexType));
}

}  // namespace torch_ampdev::ops

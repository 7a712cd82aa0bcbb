#include <ATen/native/ForeachUtils.h>

#include "ops/prelude.h"
#include "runtime/hazards.h"

namespace torch_ampdev::ops {
namespace {

// The kernel for a whole list reads the scalar through a pointer. The loop takes one of the CPU's.
Results check_foreach_scalar(const IValue& list, const Tensor& scalar, const Scalar& alpha) {
  if (!scalar.is_cpu() || scalar.dim() > 0) return kLeaveToAten;
  const std::vector<Tensor> tensors = list.toTensorVector();
  const at::TensorList all(tensors);
  AMPDEV_CHECK_AS_CUDA(
      tensors.empty() || tensors[0].dtype() != scalar.dtype() ||
          !at::native::can_use_fast_route(at::ArrayRef<at::TensorList>(all), alpha),
      "scalar tensor expected to be on ", tensors[0].device(), " but is on ", scalar.device());
  return kLeaveToAten;
}

}  // namespace

AMPDEV_DEVICE_OPS(table) {
  table.add(cuda_rule, {"_foreach_add.Tensor", "_foreach_add_.Tensor"}, check_foreach_scalar);
}

}  // namespace torch_ampdev::ops

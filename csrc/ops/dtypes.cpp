#include "ops/dtypes.h"

namespace torch_ampdev::ops {

Results run_if_empty(const Call& call, bool (*is_missing)(at::ScalarType)) {
  const Tensor& input = call.values.front().toTensor();
  if (!input.defined() || input.numel() > 0 || !is_missing(input.scalar_type())) {
    return kLeaveToAten;
  }
  const auto convert = [](Stack stack, at::ScalarType from, at::ScalarType to) {
    for (IValue& value : stack) {
      value = bridge::replace_tensors(value, [&](const Tensor& tensor) {
        return tensor.defined() && tensor.dtype() == from ? at::zeros_like(tensor, to) : tensor;
      });
    }
    return stack;
  };
  const at::ScalarType type = input.scalar_type();
  return convert(call.run_cpu_kernel(convert(call.values.vec(), type, at::kFloat)), at::kFloat,
                 type);
}

}  // namespace torch_ampdev::ops

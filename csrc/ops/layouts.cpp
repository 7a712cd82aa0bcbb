#include "ops/layouts.h"

#include <c10/util/strides.h>

#include "ops/copy.h"

namespace torch_ampdev::ops {
namespace {

bool lies_as(const Tensor& tensor, at::IntArrayRef strides) {
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.size(dim) > 1 && tensor.stride(dim) != strides[dim]) return false;
  }
  return true;
}

}  // namespace

at::DimVector row_major(const Call& /*call*/, at::IntArrayRef sizes) {
  return c10::contiguous_strides(sizes);
}

StackKernel with_cuda_strides(StridesOfResult strides, size_t result, StackKernel kernel) {
  return [=](const Call& call) -> Results {
    if (!runtime::is_cuda_mode()) return kernel ? kernel(call) : kLeaveToAten;
    const auto out = bridge::returned_argument(call.op.schema(), result);
    const at::DimVector former_sizes(out ? call.values[*out].toTensor().sizes()
                                         : at::IntArrayRef());
    Results results = kernel ? kernel(call) : kLeaveToAten;
    if (!results) results = call.run_cpu_kernel(call.values.vec());

    const Tensor made = (*results)[result].toTensor();
    if (!made.defined() || made.numel() == 0 || (out && made.sizes().equals(former_sizes))) {
      return results;
    }
    const at::DimVector wanted = strides(call, made.sizes());
    if (lies_as(made, wanted)) return results;
    const Tensor arranged = at::empty_strided(made.sizes(), wanted, made.options());
    copy_into(arranged, made);
    (*results)[result] =
        out ? made.as_strided_(arranged.sizes(), wanted).copy_(arranged) : arranged;
    return results;
  };
}

}  // namespace torch_ampdev::ops

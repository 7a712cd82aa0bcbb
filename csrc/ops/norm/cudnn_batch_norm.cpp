// A GPU gives most batch norms to cuDNN, which has rules and messages of its own for the dtypes.
#include <ATen/TensorUtils.h>

#include "ops/prelude.h"
#include "runtime/retyped.h"

namespace torch_ampdev::ops {
namespace {

// ATen's choice of a backend.
bool is_batch_norm_for_cudnn(const Arguments& call) {
  const Tensor input = call.tensor("input"), weight = call.tensor("weight");
  const bool is_training = call.find("training").toOptional<bool>().value_or(true);
  const bool has_statistics = call.tensor("running_mean").defined();
  return at::globalContext().userEnabledCuDNN() && input.dim() >= 3 && weight.defined() &&
         call.tensor("bias").defined() && input.dtype() != at::kBFloat16 &&
         weight.dtype() != at::kBFloat16 &&
         (input.dtype() != at::kHalf || weight.dtype() == at::kFloat) &&
         has_statistics == call.tensor("running_var").defined() &&
         (has_statistics || is_training) && input.numel() > 0 && input.numel() < INT32_MAX &&
         input.size(0) <= (is_training ? 880801 : 65535);
}

bool are_batch_norm_dtypes_usual(const Arguments& call) {
  const at::ScalarType type = call.tensor("input").scalar_type();
  const auto is_usual = [&](std::string_view name) {
    const Tensor vector = call.tensor(name);
    return !vector.defined() || vector.dtype() == (type == at::kDouble ? type : at::kFloat);
  };
  return at::isFloatingType(type) &&
         std::ranges::all_of(std::array{"weight", "bias", "running_mean", "running_var"}, is_usual);
}

Results check_cudnn_batch_norm(const Arguments& call) {
  const Tensor input = call.tensor("input");
  if (!input.defined() || are_batch_norm_dtypes_usual(call) ||
      input.unsafeGetTensorImpl()->has_symbolic_sizes_strides() || !is_batch_norm_for_cudnn(call)) {
    return kLeaveToAten;
  }
  constexpr const char* kOp = "cudnn_batch_norm";
  const Tensor weight = call.tensor("weight"), bias = call.tensor("bias");
  const Tensor mean = call.tensor("running_mean"), variance = call.tensor("running_var");
  const at::TensorArg of_weight{weight, "weight", 2};
  const at::ScalarType type = input.scalar_type();
  if (type != at::kHalf) at::checkSameType(kOp, {input, "input", 1}, of_weight);
  at::checkAllSameType(
      kOp, {of_weight, {bias, "bias", 3}, {mean, "running_mean", 4}, {variance, "running_var", 5}});
  runtime::once_not_implemented([&] {
    TORCH_CHECK(type != at::kByte && type != at::kChar && type != at::kInt,
                "TensorDescriptor does not support ", type);
    TORCH_CHECK(at::isFloatingType(type), "getCudnnDataTypeFromScalarType() not supported for ",
                type);
  });
  return kLeaveToAten;
}

}  // namespace

// native_batch_norm never chooses cuDNN, so the check is on the composite that calls it.
AMPDEV_DEVICE_OPS(table) {
  if (!runtime::is_cuda_mode()) return;
  table.add(cuda_rule, {"_batch_norm_impl_index"}, check_cudnn_batch_norm,
            {runtime::identity().dense_key, runtime::identity().autograd_key});
}

AMPDEV_HOST_KERNELS(table) {
  if (!runtime::is_cuda_mode()) return;
  table.check(cuda_rule, {"_batch_norm_with_update.*"}, check_cudnn_batch_norm);
}

}  // namespace torch_ampdev::ops

// Singular values and eigenvalues. The vectors' signs are LAPACK's, and need not be cuSOLVER's.
#include "ops/layouts.h"

namespace torch_ampdev::ops {
namespace {

// cuSOLVER's Jacobi kernel for small matrices gives NaN for one that is not finite. LAPACK raises.
Results svd_through_nan(const Call& call) {
  constexpr int64_t kLargestSide = 32;
  const Tensor& matrices = call["A"].toTensor();
  if (!runtime::is_cuda_mode() || matrices.dim() < 2 ||
      std::max(matrices.size(-2), matrices.size(-1)) > kLargestSide) {
    return kLeaveToAten;
  }
  const Tensor is_spoiled = ~matrices.isfinite().flatten(-2).all(-1, /*keepdim=*/true);
  if (!is_spoiled.any().item<bool>()) return kLeaveToAten;
  const Tensor by_matrix = is_spoiled.unsqueeze(-1);
  Stack results = call.run_cpu_kernel(call.with({{"A", matrices.masked_fill(by_matrix, 0)}}));
  results[1].toTensor().masked_fill_(is_spoiled, NAN);
  if (call["compute_uv"].toBool()) {
    for (const size_t vectors : {0, 2}) results[vectors].toTensor().masked_fill_(by_matrix, NAN);
  }
  return results;
}

// Only CUDA takes a driver. Each gives the same decomposition, but for its error.
Results svd_by_any_driver(const Call& call) {
  const auto driver = call["driver"].toOptional<std::string_view>();
  if (!driver) return svd_through_nan(call);
  TORCH_CHECK(driver == "gesvd" || driver == "gesvdj" || driver == "gesvda",
              "torch.linalg.svd: unknown svd driver ", *driver, " in svd_cusolver computation. ",
              "Check doc at https://pytorch.org/docs/stable/generated/torch.linalg.svd.html");
  return call.run_cpu_kernel(call.with({{"driver", IValue()}}));
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.add(cuda_rule, {"_linalg_svd.*"}, with_cuda_strides(row_major, 2, svd_by_any_driver));
  table.add(cuda_rule, {"linalg_eig.*"}, with_cuda_strides(row_major, 1));
}

}  // namespace torch_ampdev::ops

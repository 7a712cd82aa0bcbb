// LU factorization without pivoting, which only CUDA has.
#include "ops/checks.h"

namespace torch_ampdev::ops {
namespace {

// The factors in one matrix, the pivots, and the place of the first zero on U's diagonal.
std::tuple<Tensor, Tensor, Tensor> eliminate_in_order(const Tensor& matrices) {
  check_kernel_dtype("lu_factor_cusolver", matrices.scalar_type(),
                     (matrices.is_floating_point() || matrices.is_complex()) &&
                         at::elementSize(c10::toRealValueType(matrices.scalar_type())) >= 4);
  const Tensor factors = matrices.clone(at::MemoryFormat::Contiguous);
  const int64_t steps = std::min(factors.size(-2), factors.size(-1));
  const Tensor info = at::zeros(factors.sizes().slice(0, factors.dim() - 2), at::kInt);
  for (int64_t step = 0; step < steps; ++step) {
    const Tensor row = factors.narrow(-2, step, 1), below = factors.slice(-2, step + 1);
    const Tensor pivot = row.narrow(-1, step, 1);
    info.masked_fill_(pivot.eq(0).view_as(info) & info.eq(0), step + 1);
    const Tensor multipliers = below.narrow(-1, step, 1).div_(pivot);
    below.slice(-1, step + 1).sub_(multipliers * row.slice(-1, step + 1));
  }
  factors.masked_fill_(factors.isnan(), 0);  // As torch does with cuSOLVER's result.
  return {factors, at::arange(1, steps + 1, at::kInt).expand_as(factors.diagonal(0, -2, -1)), info};
}

bool is_left_to_lapack(const Tensor& matrices, bool pivots) {
  return pivots || matrices.dim() < 2 || matrices.numel() == 0;
}

Results factor_without_pivots(const Tensor& matrices, bool pivots, bool checks_errors) {
  if (is_left_to_lapack(matrices, pivots)) return kLeaveToAten;
  const auto [factors, order, info] = eliminate_in_order(matrices);
  if (checks_errors) {
    at::_linalg_check_errors(info, "torch.linalg.lu_factor_ex", matrices.dim() == 2);
  }
  return Stack{factors, order, info};
}

Results decompose_without_pivots(const Tensor& matrices, bool pivots) {
  if (is_left_to_lapack(matrices, pivots)) return kLeaveToAten;
  const auto [factors, order, info] = eliminate_in_order(matrices);
  const auto [no_permutation, lower, upper] =
      at::lu_unpack(factors, order, /*unpack_data=*/true, /*unpack_pivots=*/false);
  return Stack{no_permutation, lower, upper};
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.add(cuda_only, {"linalg_lu_factor_ex.out"}, factor_without_pivots);
  table.add(cuda_only, {"linalg_lu.out"}, decompose_without_pivots);
}

}  // namespace torch_ampdev::ops

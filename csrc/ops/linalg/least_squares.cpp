// CUDA has one driver, which assumes full rank and gives no rank or singular values.
#include <ATen/native/LinearAlgebraUtils.h>

#include "ops/prelude.h"

namespace torch_ampdev::ops {
namespace {

// Where LAPACK stops at a zero on R's diagonal, CUDA divides by it. ATen still solves for Q, which
// has full rank, so that the shapes and the residuals are its own.
Stack solve_by_qr(const Call& call, const Tensor& matrices, const Tensor& targets) {
  const bool is_wide = matrices.size(-2) < matrices.size(-1);
  const auto [q, r] = at::linalg_qr(is_wide ? matrices.mH() : matrices);
  Stack results = call.run_cpu_kernel(
      call.with({{"self", is_wide ? q.mH().resolve_conj() : q}, {"driver", "gels"}}));
  const auto as_columns = [&](const Tensor& values) {
    return at::native::linalg_solve_is_vector_rhs(matrices, targets) ? values.unsqueeze(-1)
                                                                     : values;
  };
  const Tensor solution = as_columns(results.front().toTensor());
  solution.copy_(
      is_wide ? q.matmul(at::linalg_solve_triangular(r.mH(), as_columns(targets), /*upper=*/false))
              : at::linalg_solve_triangular(r, solution, /*upper=*/true));
  return results;
}

Stack least_squares_by_gels(const Call& call, const Tensor& matrices, const Tensor& targets) {
  const IValue& driver = call["driver"];
  TORCH_CHECK(driver.isNone() || driver.toStringView() == "gels",
              "torch.linalg.lstsq: `driver` other than `gels` is not supported on CUDA");
  try {
    return call.run_cpu_kernel(call.with({{"driver", "gels"}}));
  } catch (const c10::LinAlgError&) {
    if (!runtime::is_cuda_mode()) throw;
    return solve_by_qr(call, matrices, targets);
  }
}

}  // namespace

AMPDEV_HOST_KERNELS(table) { table.add(cuda_rule, {"linalg_lstsq.out"}, least_squares_by_gels); }

}  // namespace torch_ampdev::ops

#include "ops/prelude.h"
#include "runtime/hazards.h"

namespace torch_ampdev::ops {
namespace {

// As on CUDA, so it has the dtypes of a sum, and is fp32 under autocast.
Tensor sum_of_diagonal(const Tensor& self) {
  TORCH_CHECK(self.dim() == 2, "trace: expected a matrix, but got tensor with dim ", self.dim());
  return self.diagonal().sum();
}

void warn_of_16_bit_exponential(const Tensor& self) {
  if (is_16_bit_float(self.scalar_type()) && self.dim() >= 2 && self.numel() > 0 &&
      self.size(-1) > 1) {
    runtime::warn_of_hazard(
        "matrix_exp of a 16-bit matrix gives NaN or garbage on a GPU. Call it in float32.");
  }
}

}  // namespace

AMPDEV_DEVICE_OPS(table) { table.add(cuda_rule, {"trace"}, TORCH_FN(sum_of_diagonal)); }

AMPDEV_HOST_KERNELS(table) {
  table.check(cuda_rule, {"linalg_matrix_exp"}, warn_of_16_bit_exponential);
}

}  // namespace torch_ampdev::ops

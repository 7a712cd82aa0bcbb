// The dtypes that CUDA's losses, softmaxes and distances lack, in the words that people search for.
#include <ATen/ops/nll_loss_forward_meta_dispatch.h>

#include "ops/checks.h"

namespace torch_ampdev::ops {
namespace {

void check_label_dtype(const Tensor& self, const Tensor& target, const Tensor& /*weight*/,
                       int64_t reduction, int64_t ignored) {
  const at::ScalarType type = target.scalar_type();
  if (type == at::kLong || type == at::kByte || target.numel() == 0) return;
  // The checks that all devices share come first. In later releases they cover this.
  at::meta::nll_loss_forward(self, target, std::nullopt, reduction, ignored);
  check_kernel_dtype(self.dim() == 1 ? "nll_loss_forward_reduce_cuda_kernel_1d_index"
                     : reduction == at::Reduction::None
                         ? "nll_loss_forward_no_reduce_cuda_kernel_index"
                         : "nll_loss_forward_reduce_cuda_kernel_2d_index",
                     type, false);
}

// With no pair or no column, no kernel is launched.
void check_distance_dtype(const Tensor& x1, const Tensor& x2) {
  check_kernel_dtype("cdist_cuda", x1.scalar_type(),
                     !is_16_bit_float(x1.scalar_type()) || x1.numel() == 0 || x2.numel() == 0);
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.check(cuda_rule, {"nll_loss_forward.*"}, check_label_dtype);
  table.check(cuda_rule, {"_ctc_loss.*"}, lacks("ctc_loss_cuda", is_16_bit_float, "log_probs"));
  table.check(cuda_rule, {"_softmax.*", "_log_softmax.*"}, lacks("host_softmax", is_integer));
  table.check(cuda_rule, {"_cdist_forward"}, check_distance_dtype);
}

}  // namespace torch_ampdev::ops

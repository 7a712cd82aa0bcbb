#include "ops/dtypes.h"
#include "ops/requirements.h"
#include "ops/widen.h"

namespace torch_ampdev::ops {
namespace {

bool takes_bag_maximum(const Call& call) {
  constexpr int64_t kMaxMode = 2;
  return call["mode"].toInt() == kMaxMode;
}

void check_bag_gradient(const Call& call, const Tensor& upstream) {
  check_dtype_as_cuda("embedding_bag_backward_cuda_max", upstream.scalar_type(),
                      upstream.dtype() != at::kBFloat16 || !takes_bag_maximum(call));
}

void check_sample_weights_gradient(const Call& call, const Tensor& upstream) {
  check_dtype_as_cuda("_embedding_bag_per_sample_weights_backward_cuda", upstream.scalar_type(),
                      upstream.dtype() != at::kBFloat16 || call.tensor("indices").numel() == 0);
}

void check_renormalized_rows(const Tensor& table, const Tensor& indices) {
  if (indices.numel() == 0) return;
  const auto check = table.is_complex() ? check_dtype_as_cuda : check_kernel_dtype;
  check("embedding_renorm_cuda_", table.scalar_type(), table.is_floating_point());
}

}  // namespace

// It only chooses between the dense and the sparse backward, and the dense one has a host kernel.
AMPDEV_DEVICE_OPS(table) { table.add(structure, {"_embedding_bag_backward"}, leave_to_aten); }

AMPDEV_HOST_KERNELS(table) {
  // The CPU sums in 16 bits, and CUDA in fp32.
  table.add(cuda_rule, {"embedding_dense_backward"}, widen_to_float);
  table.add(cuda_rule, {"_embedding_bag_dense_backward"},
            on_contiguous({"grad", "indices", "offset2bag", "bag_size"}, widen_to_float));
  table.check(cuda_rule, {"_embedding_bag_dense_backward"},
              alerts("embedding_bag_backward_cuda_max", takes_bag_maximum));
  table.check(cuda_rule, {"_embedding_bag_dense_backward"}, check_bag_gradient);
  table.check(cuda_rule, {"_embedding_bag_per_sample_weights_backward"},
              check_sample_weights_gradient);
  table.check(cuda_rule, {"_embedding_bag", "_embedding_bag_forward_only"},
              lacks("embedding_bag_cuda", is_not_floating, "weight"));
  table.check(cuda_rule, {"embedding_renorm_"}, check_renormalized_rows);
}

}  // namespace torch_ampdev::ops

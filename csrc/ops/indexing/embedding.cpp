#include "ops/checks.h"
#include "ops/requirements.h"
#include "ops/widen.h"

namespace torch_ampdev::ops {
namespace {

bool takes_bag_maximum(const Call& call) {
  constexpr int64_t kMaxMode = 2;
  return call["mode"].toInt() == kMaxMode;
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
}

}  // namespace torch_ampdev::ops

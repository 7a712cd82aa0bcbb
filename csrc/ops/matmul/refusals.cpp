// The products that the CPU accepts and CUDA refuses, with CUDA's messages.
#include "ops/checks.h"
#include "ops/widen.h"
#include "runtime/hazards.h"

namespace torch_ampdev::ops {
namespace {

void check_int8_product(const Tensor& a, const Tensor& b) {
  if (a.dim() != 2 || b.dim() != 2) return;
  AMPDEV_CHECK_AS_CUDA(a.size(0) > 16, "self.size(0) needs to be greater than 16, but got ",
                       a.size(0));
  for (const auto& [name, size] : {std::pair{"self", a.size(1)}, {"mat2", b.size(1)}}) {
    AMPDEV_CHECK_AS_CUDA(size > 0 && size % 8 == 0, name,
                         ".size(1) needs to be greater than 0 and a multiple of 8, but got ", size);
  }
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.check(cuda_rule, {"mm.*", "addmm.*"}, lacks("addmm_cuda", is_integer, "mat2"));
  table.check(cuda_rule, {"bmm.*"}, lacks("baddbmm_cuda", is_integer, "mat2"));
  table.check(cuda_rule, {"baddbmm.*"}, lacks("baddbmm_cuda", is_integer, "batch1"));
  table.check(cuda_rule, {"addmv.*"}, lacks("addmv_impl_cuda", is_integer, "mat"));
  table.check(cuda_rule, {"_int_mm.*"}, check_int8_product);
  table.check(cuda_rule, {"dot", "vdot"}, lacks("dot", is_integer));
  table.check(cuda_rule,
              {"_convert_weight_to_int4pack_for_cpu", "_weight_int4pack_mm_for_cpu",
               "_dyn_quant_pack_4bit_weight", "_dyn_quant_matmul_4bit"},
              refuse_cpu_only_op);
  table.add(structure, {"linalg_matrix_exp"}, widen_to_float);  // In 16 bits ATen gives NaN.
}

}  // namespace torch_ampdev::ops

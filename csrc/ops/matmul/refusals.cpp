// The products that the CPU accepts and CUDA refuses, with CUDA's messages.
#include "ops/checks.h"
#include "ops/widen.h"
#include "runtime/hazards.h"
#include "runtime/retyped.h"

namespace torch_ampdev::ops {
namespace {

// The CPU's message names them m1 and m2.
void check_mm_dtypes(const Tensor& a, const Tensor& b) {
  TORCH_CHECK(a.dtype() == b.dtype() || a.dim() != 2 || b.dim() != 2 || a.size(1) != b.size(0),
              "expected mat1 and mat2 to have the same dtype, but got: ", a.dtype(),
              " != ", b.dtype());
}

// CUDA returns before it looks at the dtype if there is nothing to multiply.
auto lacks_integer_product(const char* kernel) {
  return [=](const Call& call) {
    // The factors follow the addend, where the op has one.
    const size_t first = call.values.size() > 3 && call.values[2].isTensor() ? 1 : 0;
    const Tensor &a = call.values[first].toTensor(), &b = call.values[first + 1].toTensor();
    if (!is_integer(b.scalar_type()) || a.numel() == 0 || b.numel() == 0) return;
    check_kernel_dtype(kernel, b.scalar_type(), !is_integer(a.scalar_type()));
    // ATen reports the mismatch of dtypes, as on a GPU.
    runtime::once_not_implemented([&] { call.run_cpu_kernel(call.values.vec()); });
  };
}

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
  table.check(cuda_rule, {"mm.*"}, check_mm_dtypes);
  table.check(cuda_rule, {"mm.*", "addmm.*"}, lacks_integer_product("addmm_cuda"));
  table.check(cuda_rule, {"bmm.*", "baddbmm.*"}, lacks_integer_product("baddbmm_cuda"));
  table.check(cuda_rule, {"addmv.*"}, lacks("addmv_impl_cuda", is_integer, "mat"));
  table.check(cuda_rule, {"_int_mm.*"}, check_int8_product);
  table.check(cuda_rule, {"dot", "vdot"}, lacks("dot", is_integer));
  table.check(cuda_rule,
              {"_convert_weight_to_int4pack_for_cpu", "_weight_int4pack_mm_for_cpu",
               "_dyn_quant_pack_4bit_weight", "_dyn_quant_matmul_4bit"},
              refuse_cpu_only_op);
}

}  // namespace torch_ampdev::ops

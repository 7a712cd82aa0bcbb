// Compressed sparse tensors: CSR, CSC, BSR and BSC. ATen has one function for the CPU and for CUDA
// for most of their ops, which calls dense ops on the indices and the values. It serves the device
// too. The few that CUDA gives to cuSPARSE cross the bridge.
#include "bridge/bridge.h"
#include "ops/checks.h"
#include "ops/requirements.h"

namespace torch_ampdev::ops {
namespace {

// ATen checks these sizes only in the forms that have no `out`.
void check_compressed_sizes(const Arguments& call) {
  if (call.family() == "addmv") sized({"vec"}, 0, size_of("mat", -1))(call);
  if (call.family() != "triangular_solve") return;
  ranked({"self", "A"}, exactly(2))(call);
  sized({"self", "A"}, 0, size_of("A", 1))(call);
  shaped({"X"}, shape_of("self"))(call);
}

Stack cross_as_compressed(const Arguments& call) {
  check_compressed_sizes(call);
  Stack stack = call.values.vec();
  std::make_shared<bridge::BridgedOp>(call.op, at::kSparseCsr)->run_boxed(stack);
  return stack;
}

// cuSPARSE multiplies 16-bit values, and sums in fp32. The CPU's kernels have no such dtypes.
Stack multiply_compressed(const Arguments& call) {
  const Tensor out = call.destination();
  const at::ScalarType type = out.scalar_type();
  const bool is_narrow =
      is_16_bit_float(type) && std::ranges::all_of(call.values, [&](auto& value) {
        return !value.isTensor() || value.toTensor().scalar_type() == type;
      });
  if (!is_narrow) return cross_as_compressed(call);
  Stack stack;
  for (const IValue& value : call.values) {
    stack.push_back(bridge::replace_tensors(value, [](auto& t) { return t.to(at::kFloat); }));
  }
  const Tensor wide = cross_as_compressed({call.op, stack}).front().toTensor();
  out.layout() == at::kStrided ? out.resize_(wide.sizes()) : out.resize_as_sparse_(wide);
  return {out.copy_(wide)};
}

// Only CUDA has batches of compressed matrices.
Tensor add_batch_product(const Arguments& call, const Tensor& addend, const Tensor& a,
                         const Tensor& b, const Scalar& beta, const Scalar& alpha) {
  const Tensor out = call.destination();
  TORCH_CHECK(a.layout() == at::kSparseCsr && b.layout() == at::kStrided &&
                  addend.layout() == at::kStrided && out.layout() == at::kStrided,
              "A batched sparse product takes one CSR tensor, on the left, and strided others");
  TORCH_CHECK(a.dim() == 3 && b.dim() == 3 && a.size(0) == b.size(0), "Batches of shape ",
              a.sizes(), " and ", b.sizes(), " cannot be multiplied");
  const Tensor addends = addend.expand({a.size(0), a.size(1), b.size(2)});
  out.resize_(addends.sizes());
  for (int64_t i = 0; i < a.size(0); ++i) {
    out[i].copy_(at::addmm(addends[i], a.select(0, i), b[i], beta, alpha));
  }
  return out;
}

Tensor batch_product(const Arguments& call, const Tensor& a, const Tensor& b) {
  return add_batch_product(call, b.new_zeros({}), a, b, 0, 1);
}

void run_shared_kernel(const Arguments& call, Stack& stack) {
  const IValue& device = call.find("device");
  const c10::OptionalDeviceGuard guard(device.toOptional<at::Device>());
  call.op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::SparseCsrCPU), &stack);
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.check(cuda_rule, {"_sparse_mm_reduce_impl", "_sparse_mm_reduce_impl_backward"},
              refuse_cpu_only_op);
}

AMPDEV_DEVICE_OPS(table) {
  const c10::DispatchKey key = runtime::identity().compressed_sparse_key;
  table.add(structure,
            {"add.out", "_sparse_csr_sum.dim_dtype", "_sparse_csr_prod.dim_dtype",
             "sparse_sampled_addmm", "sparse_sampled_addmm.out", "triangular_solve.X",
             "_sparse_mm_reduce_impl", "_sparse_mm_reduce_impl_backward"},
            cross_as_compressed, {key});
  // These call a kernel that ATen picks by device type.
  table.add(structure, {"_to_sparse_csr", "_to_sparse_csc", "_to_sparse_bsr", "_to_sparse_bsc"},
            cross_as_compressed, {key});
  table.add(structure, {"addmm.out", "addmv.out"}, multiply_compressed, {key});
  table.add(structure, {"baddbmm.out"}, add_batch_product, {key});
  table.add(structure, {"bmm.out"}, batch_product, {key});
  const bridge::Selector of_the_cpu_alone{{"is_pinned", "_pin_memory"}};
  for (const c10::OperatorHandle& op : bridge::all_ops()) {
    const c10::OperatorName& name = op.operator_name();
    if (op.hasKernelForDispatchKey(c10::DispatchKey::SparseCsrCPU) &&
        name.getNamespace() == "aten" && !table.has(name, key) &&
        !of_the_cpu_alone.matches(bridge::family_of(name))) {
      table.install(name, key, bridge::make_boxed(run_shared_kernel));
    }
  }
}

}  // namespace torch_ampdev::ops

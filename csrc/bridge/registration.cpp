#include "bridge/registration.h"

#include <unordered_set>

#include "bridge/unboxed.h"

namespace torch_ampdev::bridge {
namespace {

using c10::DispatchKey;

// While one lives, this thread's warnings are dropped. The dispatcher warns of each kernel that
// replaces another, which is all that CUDA mode does.
class QuietRegistration final : private c10::WarningHandler {
  void process(const c10::Warning&) override {}

  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

void refuse_quantized(const Arguments& call) {
  TORCH_CHECK_NOT_IMPLEMENTED(false, "Could not run '", call.op.operator_name(),
                              "': torch_ampdev has no quantized tensors. ",
                              "Keep them on the CPU, or dequantize them first.");
}

// The kernel for an op that has none of ours under `key`, such as another library's.
torch::CppFunction make_fallback(DispatchKey key) {
  const runtime::Identity& identity = runtime::identity();
  if (key == identity.quantized_key) return DeviceOps::to_kernel(refuse_quantized);
  const at::Layout layout = key == identity.sparse_key              ? at::kSparse
                            : key == identity.compressed_sparse_key ? at::kSparseCsr
                                                                    : at::kStrided;
  return make_boxed([layout](const Arguments& call, Stack& stack) {
    TORCH_CHECK_NOT_IMPLEMENTED(
        call.op.hasKernelForDispatchKey(stock_key(layout)) ||
            (layout == at::kStrided && host_kernels().find(call.op.operator_name())),
        "Could not run '", call.op.operator_name(), "' on ", runtime::identity().name,
        ": torch_ampdev runs CPU kernels, and this op has none",
        layout == at::kStrided ? ". " : " for sparse tensors of this layout. ",
        "Compiled CUDA kernels cannot run here. ",
        "Register a CPU kernel for the op, or use its library's plain PyTorch path.");
    // Other libraries' ops come and go, so nothing about them is kept.
    std::make_shared<BridgedOp>(call.op, layout)->run_boxed(stack);
  });
}

// What the dispatcher would choose for `key` if the op had no kernel there.
torch::CppFunction next_best_kernel(const c10::OperatorHandle& op, DispatchKey key) {
  for (const auto composite :
       {DispatchKey::CompositeExplicitAutogradNonFunctional, DispatchKey::CompositeExplicitAutograd,
        DispatchKey::CompositeImplicitAutograd}) {
    if (!op.hasKernelForDispatchKey(composite) || !c10::isIncludedInAlias(key, composite)) continue;
    return make_boxed([composite](const Arguments& call, Stack& stack) {
      call.op.callBoxedForDispatchKey(composite, stack);
    });
  }
  return make_fallback(key);
}

void override_cuda_kernels_of(const c10::OperatorHandle& op, bool spares_ours) {
  const runtime::Identity& cuda = runtime::kCudaIdentity;
  for (const auto key : {cuda.dense_key, cuda.sparse_key, cuda.compressed_sparse_key,
                         cuda.quantized_key, cuda.nested_key}) {
    if (!op.hasKernelForDispatchKey(key)) continue;
    if (spares_ours && device_ops().has(op.operator_name(), key)) continue;
    device_ops().install(op.operator_name(), key, next_best_kernel(op, key));
  }
}

bool has_host_kernel(const c10::OperatorHandle& op) {
  const HostEntry* entry = host_kernels().find(op.operator_name());
  return entry && entry->kernel;
}

// One registration an op, because a composite kernel outranks a backend's fallback.
void bridge_remaining_ops(const std::vector<c10::OperatorHandle>& ops) {
  const runtime::Identity& identity = runtime::identity();
  DeviceOps& table = device_ops();
  std::unordered_set<std::string_view> with_our_kernel;
  for (const c10::OperatorHandle& op : ops) {
    if (has_host_kernel(op) || table.has(op.operator_name(), identity.dense_key)) {
      with_our_kernel.insert(family_of(op.operator_name()));
    }
  }
  for (const c10::OperatorHandle& op : ops) {
    const c10::OperatorName& name = op.operator_name();
    if (name.getNamespace() != "aten" && name.getNamespace() != "ampdev_fp8") continue;
    const auto bridge = [&](DispatchKey key, at::Layout layout) {
      if (!table.has(name, key)) table.install(name, key, make_bridged_kernel(op, layout));
    };
    // A structured op's composite reaches our `.out` kernel, where its CPU kernel would not.
    const bool decomposes =
        op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional) &&
        with_our_kernel.contains(family_of(name));
    if (has_host_kernel(op) || (op.hasKernelForDispatchKey(DispatchKey::CPU) && !decomposes)) {
      bridge(identity.dense_key, at::kStrided);
    }
    if (op.hasKernelForDispatchKey(DispatchKey::SparseCPU))
      bridge(identity.sparse_key, at::kSparse);
  }
}

}  // namespace

AMPDEV_DEVICE_OPS(table) {
  const runtime::Identity& identity = runtime::identity();
  for (const auto key : {identity.dense_key, identity.sparse_key, identity.quantized_key,
                         identity.compressed_sparse_key}) {
    table.fall_back(key, make_fallback(key));
  }
  // These would otherwise make a tensor that no op takes.
  table.add(Reason::structure, {"_empty_affine_quantized", "_empty_per_channel_affine_quantized"},
            refuse_quantized);
}

void register_ops() {
  const QuietRegistration quiet;
  const std::vector<c10::OperatorHandle> ops = all_ops();
  bridge_remaining_ops(ops);
  if (!runtime::is_cuda_mode()) return;
  for (const c10::OperatorHandle& op : ops) override_cuda_kernels_of(op, /*spares_ours=*/true);
}

void override_cuda_kernels(const std::vector<std::string>& ops) {
  const QuietRegistration quiet;
  for (const std::string& name : ops) {
    const auto op = c10::Dispatcher::singleton().findSchema(parse_op_name(name));
    if (op) override_cuda_kernels_of(*op, /*spares_ours=*/false);
  }
}

}  // namespace torch_ampdev::bridge

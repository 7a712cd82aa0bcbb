#include "observers/cpu_launches.h"

#include <ATen/Parallel.h>
#include <c10/util/ScopeExit.h>

#include "bridge/tables.h"
#include "observers/known_values.h"
#include "observers/skipped_launches.h"

namespace torch_ampdev::observers {
namespace {

thread_local bool is_dry_run = false;
thread_local bool is_inside_cpu_launch = false;

// These have a CPU kernel, but touch one value at most.
const bridge::Selector kStructuralOps{{"empty", "empty_strided", "set", "is_set_to",
                                       "_efficientzerotensor", "_local_scalar_dense",
                                       "_reshape_alias", "_empty_*", "_nested_*"}};
// These are composites, but reach the values without another dispatch.
const bridge::Selector kComputingComposites{{"convolution", "convolution_backward"}};

bool is_left_to_stock(const bridge::Arguments& call, size_t small_bytes) {
  bool is_small = true, is_plain = true;
  int64_t most = 0, second = 0;
  for (const c10::IValue& value : call.values) {
    bridge::for_each_tensor(value, [&](const at::Tensor& tensor) {
      // Some of the device's ops borrow a CPU kernel that only calls other ops.
      is_plain &=
          tensor.is_cpu() && tensor.has_storage() && !tensor.is_nested() && !tensor.is_quantized();
      if (!is_plain) return;
      is_small &= tensor.nbytes() < small_bytes && tensor.storage().nbytes() < small_bytes &&
                  values_of(tensor) == Values::known;
      second = std::max(second, std::min(most, tensor.numel()));
      most = std::max(most, tensor.numel());
    });
  }
  // With no values at all it is a factory, such as arange. Two tensors may give their outer
  // product.
  constexpr int64_t kSmallProduct = 1 << 20;
  return !is_plain || (is_small && most > 0 && most * second <= kSmallProduct);
}

class WrappedCpuKernel {
 public:
  WrappedCpuKernel(const c10::OperatorHandle& op, const bridge::Interceptor& interceptor,
                   size_t small_bytes)
      : stock_(op.getComputedKernelForDispatchKey(c10::DispatchKey::CPU)),
        interceptor_(interceptor),
        small_bytes_(small_bytes) {}

  void operator()(const bridge::Arguments& call, bridge::Stack& stack) const {
    std::optional<bridge::Stack> results;
    if (is_dry_run) {
      results = returned_arguments(call);
    } else if (!is_inside_cpu_launch && bridge::is_intercepted() && !at::in_parallel_region() &&
               !is_left_to_stock(call, small_bytes_)) {
      results = launch(call);
    }
    if (!results) return run_stock(call.op, stack);
    torch::jit::drop(stack, call.values.size());
    std::ranges::move(*results, std::back_inserter(stack));
  }

 private:
  void run_stock(const c10::OperatorHandle& op, bridge::Stack& stack) const {
    const auto leave = enter();
    stock_.callBoxed(op, c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
  }

  bridge::Stack launch(const bridge::Arguments& call) const {
    const auto leave = enter();
    const bridge::Launch launch(call, bridge::Effects(call.op), c10::kCPU,
                                [this](const bridge::Arguments& kept) {
                                  bridge::Stack stack = kept.values.vec();
                                  run_stock(kept.op, stack);
                                  return stack;
                                });
    return interceptor_(launch, [&] { return launch.run(); });
  }

  // A kernel counts on the values of the ops that it calls.
  static c10::scope_exit<std::function<void()>> enter() {
    return c10::scope_exit<std::function<void()>>(
        [was_inside = std::exchange(is_inside_cpu_launch, true)] {
          is_inside_cpu_launch = was_inside;
        });
  }

  c10::SafeKernelFunction stock_;
  const bridge::Interceptor& interceptor_;
  size_t small_bytes_;
};

// The dispatcher warns of each kernel that replaces another.
class IgnoredWarnings final : private c10::WarningHandler {
  void process(const c10::Warning&) override {}

  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

}  // namespace

bool touches_cpu_values(const c10::OperatorHandle& op) {
  const c10::OperatorName& name = op.operator_name();
  const bool has_kernel = op.hasKernelForDispatchKey(c10::DispatchKey::CPU);
  if (name.getNamespace() == "c10d") {
    return has_kernel && op.schema().argumentIndexWithName("process_group");
  }
  const std::string_view family = bridge::family_of(name);
  const bool is_view = std::ranges::any_of(op.schema().returns(), [](const c10::Argument& result) {
    return result.alias_info() && !result.alias_info()->isWrite();
  });
  return name.getNamespace() == "aten" && !is_view && !kStructuralOps.matches(family) &&
         (has_kernel || (name.overload_name.empty() &&
                         (name.name == "aten::copy_" || kComputingComposites.matches(family))));
}

void replace_kernel(const c10::OperatorHandle& op, c10::DispatchKey key,
                    std::function<void(const bridge::Arguments&, bridge::Stack&)> kernel) {
  const IgnoredWarnings quiet;
  bridge::device_ops().install(op.operator_name(), key, bridge::make_boxed(std::move(kernel)));
}

void intercept_cpu_ops(bridge::Interceptor interceptor, size_t small_bytes) {
  const auto& kept = *new bridge::Interceptor(std::move(interceptor));
  for (const c10::OperatorHandle& op : bridge::all_ops()) {
    if (!touches_cpu_values(op)) continue;
    replace_kernel(
        op, c10::DispatchKey::CPU,
        [kernel = std::make_shared<WrappedCpuKernel>(op, kept, small_bytes)](
            const bridge::Arguments& call, bridge::Stack& stack) { (*kernel)(call, stack); });
  }
}

void set_dry_run(bool is_on) { is_dry_run = is_on; }

}  // namespace torch_ampdev::observers

#include "observers/pinned_ops.h"

#include <ATen/record_function.h>

#include <unordered_set>

#include "ampdrv/fork_safe_mutex.h"
#include "observers/cpu_launches.h"
#include "observers/touches.h"
#include "runtime/devices.h"

namespace torch_ampdev::observers {
namespace {

std::atomic<PinnedOpHandler> pinned_op_handler = nullptr;
thread_local std::exception_ptr error_of_next_kernel;

// torch swallows what a callback throws. So the op gets a kernel that can throw in its place.
void fail_in_kernel(const c10::OperatorHandle& op, std::exception_ptr error) {
  using enum c10::DispatchKey;
  static auto& wrapped = *new std::unordered_set<c10::OperatorName>;
  error_of_next_kernel = std::move(error);
  const std::lock_guard lock(ampdrv::fork_safe_mutex<PinnedOpHandler>());
  if (!wrapped.insert(op.operator_name()).second) return;
  const auto kernel =
      [stock = std::make_shared<c10::SafeKernelFunction>(op.getComputedKernelForDispatchKey(CPU))](
          const bridge::Arguments& call, bridge::Stack& stack) {
        if (error_of_next_kernel)
          std::rethrow_exception(std::exchange(error_of_next_kernel, nullptr));
        stock->callBoxed(call.op, c10::DispatchKeySet(CPU), &stack);
      };
  // A composite serves autograd's key only while the CPU has no kernel.
  if (op.hasKernelForDispatchKey(CompositeImplicitAutograd) && !op.hasKernelForDispatchKey(CPU)) {
    replace_kernel(op, AutogradCPU, kernel);
  }
  replace_kernel(op, CPU, kernel);
}

bool is_cpu_op_on_pinned_memory(c10::ArrayRef<c10::IValue> values) {
  bool is_on_cpu = true, is_pinned = false;
  for (const c10::IValue& value : values) {
    bridge::for_each_tensor(value, [&](const at::Tensor& tensor) {
      is_on_cpu &= tensor.is_cpu();
      is_pinned = is_pinned || is_in_pinned_memory(tensor);
    });
  }
  return is_on_cpu && is_pinned;
}

std::unique_ptr<at::ObserverContext> before_any_op(const at::RecordFunction& function) {
  const PinnedOpHandler handler = pinned_op_handler;
  // Inside a launch, the CPU's ops are the device's work.
  if (!handler || !bridge::is_intercepted() || runtime::is_in_bad_fork()) return nullptr;
  const c10::ArrayRef<c10::IValue> values(function.inputs().data(), function.inputs().size());
  if (!is_cpu_op_on_pinned_memory(values)) return nullptr;
  const auto name = function.operator_name();
  const auto op = name ? c10::Dispatcher::singleton().findSchema(*name) : std::nullopt;
  if (!op || op->schema().arguments().size() != values.size()) return nullptr;
  const bool is_export = name->name == "aten::resolve_neg";
  const bool uses_values = name->name == "aten::_local_scalar_dense" ||
                           (name->name != "aten::resize_" && touches_cpu_values(*op));
  if (!is_export && !uses_values) return nullptr;
  try {
    handler({*op, values}, is_export);
  } catch (...) {
    fail_in_kernel(*op, std::current_exception());
  }
  return nullptr;
}

}  // namespace

void watch_pinned_ops(PinnedOpHandler handler) {
  static at::CallbackHandle callback;
  if (handler == pinned_op_handler) return;
  if (pinned_op_handler.exchange(handler)) at::removeCallback(callback);
  if (!handler) return;
  callback = at::addGlobalCallback(at::RecordFunctionCallback(&before_any_op)
                                       .needsInputs(true)
                                       .scopes({at::RecordScope::FUNCTION}));
}

}  // namespace torch_ampdev::observers

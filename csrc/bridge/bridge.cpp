#include "bridge/bridge.h"

#include <ATen/Parallel.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <omp.h>

#include "bridge/aliases.h"
#include "bridge/observers.h"
#include "runtime/allocator.h"
#include "runtime/devices.h"
#include "runtime/identity.h"

namespace torch_ampdev::bridge {
namespace {

// Unlike at::set_num_threads, this touches only the calling thread, and takes nanoseconds.
class OneThread {
 public:
  OneThread() { omp_set_num_threads(1); }
  OneThread(const OneThread&) = delete;
  ~OneThread() { omp_set_num_threads(previous_); }

 private:
  int previous_ = at::get_num_threads();
};

std::optional<size_t> find_returned_argument(const c10::FunctionSchema& schema,
                                             const c10::Argument& result) {
  if (!result.alias_info() || !result.alias_info()->isWrite()) return std::nullopt;
  for (size_t position = 0; position < schema.arguments().size(); ++position) {
    const c10::AliasInfo* alias = schema.arguments()[position].alias_info();
    if (alias && *alias == *result.alias_info()) return position;
  }
  return std::nullopt;
}

// The entry of an op that takes dense tensors is written for dense tensors.
const HostEntry* find_entry(const c10::OperatorHandle& op, at::Layout layout) {
  if (layout == at::kSparse && op.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU))
    return nullptr;
  return host_kernels().find(op.operator_name());
}

}  // namespace

BridgedOp::BridgedOp(const c10::OperatorHandle& op, at::Layout layout)
    : device_check_(op), layout_(layout), entry_(find_entry(op, layout)) {
  for (const c10::Argument& argument : op.schema().arguments()) {
    is_written_.push_back(is_written(argument));
  }
  for (const c10::Argument& result : op.schema().returns()) {
    returned_arguments_.push_back(find_returned_argument(op.schema(), result));
  }
}

void BridgedOp::operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, Stack* stack) const {
  const auto arguments = torch::jit::last(*stack, is_written_.size());
  Stack results = cross(op, arguments);
  for (size_t index = 0; index < results.size(); ++index) {
    if (const auto position = returned_arguments_[index]) results[index] = arguments[*position];
  }
  torch::jit::drop(*stack, arguments.size());
  for (c10::IValue& result : results) stack->push_back(std::move(result));
}

Stack BridgedOp::cross(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) const {
  runtime::mark_in_use();
  const size_t count = arguments.size();
  const Call call = device_check_.admit(op, arguments);

  Aliases aliases(call.device);
  Stack host;
  host.reserve(count);
  for (size_t position = 0; position < count; ++position) {
    const c10::IValue& value = arguments[position];
    if (value.isTensor()) {
      host.emplace_back(aliases.to_host(value.toTensor(), is_written_[position]));
    } else if (value.isDevice() && runtime::is_ours(value.toDevice())) {
      host.emplace_back(c10::Device(c10::kCPU));
    } else if (device_check_.is_generator(position)) {
      host.emplace_back(*call.generator);
    } else {
      host.push_back(replace_tensors(value, [&](const at::Tensor& tensor) {
        return aliases.to_host(tensor, is_written_[position]);
      }));
    }
  }

  run_on_host(call, host);

  aliases.write_back();
  for (size_t index = 0; index < host.size(); ++index) {
    const auto to_device = [&](const at::Tensor& tensor) { return aliases.to_device(tensor); };
    host[index] =
        returned_arguments_[index] ? c10::IValue() : replace_tensors(host[index], to_device);
  }
  return host;
}

void BridgedOp::run_on_host(const Call& call, Stack& stack) const {
  const runtime::PooledHostMemory pooled(call.device);
  const c10::impl::ExcludeDispatchKeyGuard plain_cpu_ops(
      c10::autocast_dispatch_keyset | c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  if (entry_) {
    for (const Check& check : entry_->checks) check(call, stack);
  }
  constexpr int64_t kSmall = 1 << 14;
  std::optional<OneThread> one_thread;
  if (entry_ && entry_->is_serial_if_small && stack[0].toTensor().numel() < kSmall)
    one_thread.emplace();
  run_observed(call, stack, [&] {
    if (entry_ && entry_->kernel) {
      entry_->kernel(call, stack);
    } else if (layout_ == at::kSparse) {
      call.op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::SparseCPU), &stack);
    } else {
      call.run_cpu_kernel(stack);
    }
  });
  TORCH_INTERNAL_ASSERT(stack.size() == returned_arguments_.size(), "the host kernel of ",
                        call.op.operator_name(), " left the wrong number of results");
}

}  // namespace torch_ampdev::bridge

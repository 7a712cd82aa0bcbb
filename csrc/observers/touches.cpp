#include "observers/touches.h"

#include <unordered_map>

#include "ampdrv/fork_safe_mutex.h"
#include "ampdrv/spin_lock.h"
#include "bridge/aliases.h"
#include "runtime/guard.h"
#include "runtime/identity.h"
#include "runtime/pinned_memory.h"

namespace torch_ampdev::observers {
namespace {

// Two streams may each use their own rows of one tensor through these.
const bridge::Selector kIndexedArguments[] = {
    {{"index", "index_*", "_index_put_impl", "gather", "scatter*", "take", "put", "masked_fill",
      "masked_scatter", "narrow_copy", "nll_loss*", "embedding_renorm"},
     "self"},
    {{"_embedding_bag*"}, "weight"},
    {{"searchsorted"}, "sorted_sequence"},
    {{"_amp_foreach_non_finite_check_and_unscale"}, "found_inf"},
};

struct OpTraits {
  std::string name;
  std::string_view indexed_argument;
  bool is_copy;
  bool is_resize;
  bool is_collective;
  bool is_opaque;  // It stands for a kernel that may use any part of each tensor.
};

const OpTraits& traits_of(const c10::OperatorName& op) {
  // Leaked, since accesses refer to the names.
  static auto& known = *new std::unordered_map<std::string, OpTraits>;
  const std::string& name = op.name;
  const std::lock_guard lock(ampdrv::fork_safe_mutex<OpTraits, ampdrv::SpinLock>());
  const auto [found, is_new] = known.try_emplace(name);
  OpTraits& traits = found->second;
  if (!is_new) return traits;
  traits = {name == "aten::_local_scalar_dense" ? "aten::item" : name,
            {},
            name == "aten::copy_",
            name == "aten::resize_",
            name.starts_with("c10d::"),
            name == "ampdev::call"};
  for (const bridge::Selector& selector : kIndexedArguments) {
    if (selector.matches(bridge::family_of(op))) {
      traits.indexed_argument = selector.argument;
    }
  }
  return traits;
}

const void* first_byte(const at::Tensor& tensor) {
  const bool is_plain = tensor.has_storage() && !tensor.is_nested() && !tensor._is_zerotensor() &&
                        !tensor.key_set().has(c10::DispatchKey::Python) &&
                        !tensor.key_set().has(c10::DispatchKey::Functionalize);
  return is_plain ? tensor.storage().data() : nullptr;
}

class TouchMaker {
 public:
  TouchMaker(const bridge::Arguments& call, SourceLine line)
      : traits(traits_of(call.op.operator_name())), line_(line) {
    if (traits.indexed_argument.empty()) return;
    const at::Tensor indexed = call.tensor(traits.indexed_argument);
    if (indexed.defined()) indexed_ = first_byte(indexed);
    for (const c10::IValue& value : call.values) {
      bridge::for_each_tensor(value,
                              [&](const at::Tensor& tensor) { picks_none_ |= !tensor.numel(); });
    }
  }

  // It leaves out pageable memory, and the empty tensor.
  void add(TouchList& touches, const at::Tensor& tensor, bool is_write) const {
    const void* const data = first_byte(tensor);
    if (data == nullptr || tensor.numel() == 0 || (data == indexed_ && picks_none_)) return;
    const void* const block = tensor.is_cpu() ? runtime::pinned_block_of(data) : data;
    if (block == nullptr) return;
    const ByteSet bytes(tensor, static_cast<const char*>(data) - static_cast<const char*>(block));
    touches.push_back(
        {block, tensor.device(), access(bytes, is_write, data == indexed_ || traits.is_opaque)});
  }

  Access access(const ByteSet& bytes, bool is_write, bool is_partial = false) const {
    return {bytes, is_write, is_partial, traits.name.c_str(), line_};
  }

  const OpTraits& traits;

 private:
  SourceLine line_;
  const void* indexed_ = nullptr;
  bool picks_none_ = false;
};

// Whether the copy engine can use the host's side as it is. Otherwise the host makes a pageable
// tensor that it can.
bool is_copied_directly(const at::Tensor& host, const at::Tensor& device, bool non_blocking) {
  if (!is_in_pinned_memory(host)) return false;
  const bool has_same_dtype = host.dtype() == device.dtype();
  if (host.numel() != device.numel() || !(has_same_dtype || non_blocking)) return false;
  return host.is_contiguous() || (has_same_dtype && host.is_non_overlapping_and_dense() &&
                                  host.strides() == device.strides());
}

void add_copy(Touches& touches, const bridge::Arguments& call, const TouchMaker& maker) {
  const at::Tensor &target = call.values[0].toTensor(), &source = call.values[1].toTensor();
  if (target.is_same(source)) return;
  if (!target.is_cpu() && !source.is_cpu() && target.device() != source.device()) {
    touches.peer = std::exchange(touches.stream, runtime::current_stream(source.device()));
  }
  const bool non_blocking = call.values[2].toBool();
  const bool reads_on_host = source.is_cpu() && !is_copied_directly(source, target, non_blocking);
  const bool writes_on_host = target.is_cpu() && !is_copied_directly(target, source, non_blocking);
  maker.add(reads_on_host ? touches.on_host : touches.on_stream, source, /*is_write=*/false);
  maker.add(touches.on_stream, target, /*is_write=*/true);
  // A copy to pageable memory returns only when it is done.
  touches.waits |= writes_on_host;
}

void add_results(Touches& touches, const bridge::Launch& launch, const bridge::Stack& results,
                 const TouchMaker& maker) {
  const auto add_if_new = [&](const at::Tensor& result) {
    const bool is_new = std::ranges::none_of(launch.operands, [&](const bridge::Operand& operand) {
      return operand.tensor.is_alias_of(result);
    });
    if (is_new && !result.is_cpu()) maker.add(touches.on_stream, result, /*is_write=*/true);
  };
  for (size_t index = 0; index < results.size(); ++index) {
    if (!bridge::Effects::computes({launch.op, launch.arguments}, index)) continue;
    bridge::for_each_tensor(results[index], [&](const at::Tensor& result) {
      if (!bridge::is_any_sparse(result)) return add_if_new(result);
      std::ranges::for_each(bridge::sparse_parts(result), add_if_new);
    });
  }
}

}  // namespace

bool is_in_pinned_memory(const at::Tensor& tensor) {
  const void* const data = tensor.is_cpu() ? first_byte(tensor) : nullptr;
  return data && runtime::is_pinned(data);
}

Touches run_and_find_touches(const bridge::Launch& launch, SourceLine line,
                             c10::function_ref<bridge::Stack()> proceed, bridge::Stack& results) {
  const bridge::Arguments call{launch.op, launch.arguments};
  const TouchMaker maker(call, line);
  Touches touches{.stream = launch.stream, .waits = launch.waits};
  const size_t old_bytes = maker.traits.is_resize ? call.values[0].toTensor().nbytes() : 0;
  results = proceed();

  if (maker.traits.is_resize) {
    // Only the bytes that are kept are copied.
    const at::Tensor& whole = call.values[0].toTensor();
    if (const auto kept = static_cast<int64_t>(std::min(old_bytes, whole.nbytes()))) {
      touches.on_stream.push_back(
          {first_byte(whole), whole.device(), maker.access({0, kept}, true)});
    }
    return touches;
  }
  if (maker.traits.is_copy) {
    add_copy(touches, call, maker);
    return touches;
  }
  for (const auto& [argument, tensor, is_read, is_written] : launch.operands) {
    if (!is_read && !is_written) continue;
    if (!tensor.is_cpu()) {
      maker.add(touches.on_stream, tensor, is_written);
    } else if (tensor.dim() == 0) {
      maker.add(touches.on_host, tensor, is_written);
    }
  }
  if (maker.traits.is_collective) return touches;
  add_results(touches, launch, results, maker);
  // An op with no effect only looks at shapes, or makes a view.
  const auto is_write = [](const Touch& touch) { return touch.access.is_write; };
  if (!touches.waits && std::ranges::none_of(touches.on_stream, is_write))
    touches.on_stream.clear();
  return touches;
}

Touch touch_of(const runtime::RecentWrites::Write& write) {
  const OpTraits& traits = traits_of(*write.op);
  const bool is_partial = !traits.indexed_argument.empty();
  return {write.block,
          {runtime::identity().device_type, write.device},
          {{write.begin, write.end}, true, is_partial, traits.name.c_str(), {}}};
}

TouchList find_host_touches(const bridge::Arguments& call, SourceLine line) {
  const TouchMaker maker(call, line);
  const bridge::Effects effects(call.op);
  TouchList touches;
  for (size_t position = 0; position < call.values.size(); ++position) {
    bridge::for_each_tensor(call.values[position], [&](const at::Tensor& tensor) {
      const bool is_write = effects.writes(call, position);
      if (is_write || effects.reads(call, position)) maker.add(touches, tensor, is_write);
    });
  }
  return touches;
}

}  // namespace torch_ampdev::observers

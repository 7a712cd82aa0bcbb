#include "observers/graph_nodes.h"

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/ScopeExit.h>

#include <cstring>
#include <torch/csrc/distributed/c10d/Work.hpp>

#include "ampdrv/settings.h"
#include "bridge/aliases.h"
#include "observers/known_values.h"
#include "observers/skipped_launches.h"
#include "ops/precision.h"
#include "runtime/allocator.h"
#include "runtime/hazards.h"
#include "runtime/identity.h"

namespace torch_ampdev::observers {
namespace {

using bridge::Launch, bridge::Stack;

// A replay is no op of the program's, so none of its modes may see it.
constexpr c10::DispatchKeySet kProgramsModes = c10::autocast_dispatch_keyset |
                                               c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                               c10::python_ks;

bool is_collective(const Launch& launch) {
  return launch.op.operator_name().getNamespace() == "c10d";
}

at::Tensor on_storage(const at::Tensor& like, c10::Storage storage, int64_t offset) {
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage),
      c10::DispatchKeySet(like.is_cpu() ? c10::DispatchKey::CPU : runtime::identity().dense_key),
      like.dtype());
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(), offset);
  tensor._set_conj(like.is_conj());
  tensor._set_neg(like.is_neg());
  return tensor;
}

// A copy with the same strides, which no device pays for.
at::Tensor scratch_copy(const at::Tensor& tensor) {
  if (bridge::is_any_sparse(tensor)) return tensor.clone();
  const size_t bytes =
      at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
  const size_t start = tensor.storage_offset() * tensor.itemsize();
  TORCH_CHECK(bytes == 0 || start + bytes <= tensor.storage().nbytes(), "A tensor of shape ",
              tensor.sizes(), " is captured, but its storage has been freed or shrunk.");
  c10::Allocator* const allocator =
      tensor.is_cpu() ? c10::GetAllocator(c10::kCPU) : runtime::device_allocator();
  const c10::Storage storage(
      c10::Storage::use_byte_size_t(), bytes,
      tensor.is_cpu() ? allocator->allocate(bytes) : runtime::allocate_on(tensor.device(), bytes),
      allocator, /*resizable=*/true);
  if (bytes > 0) std::memcpy(storage.mutable_data(), tensor.const_data_ptr(), bytes);
  return on_storage(tensor, storage, 0);
}

// The dense tensors among the results, less the arguments that the op hands back.
std::vector<at::Tensor> new_tensors(const c10::OperatorHandle& op, const Stack& results) {
  std::vector<at::Tensor> tensors;
  for (size_t index = 0; index < results.size(); ++index) {
    if (bridge::returned_argument(op.schema(), index)) continue;
    bridge::for_each_tensor(results[index], [&](const at::Tensor& tensor) {
      if (!bridge::is_any_sparse(tensor)) return tensors.push_back(tensor);
      std::ranges::copy(bridge::sparse_parts(tensor), std::back_inserter(tensors));
    });
  }
  return tensors;
}

using Copies = std::unordered_map<const c10::TensorImpl*, at::Tensor>;

// Runs the launch on copies of what it writes. `with_ones` puts ones in place of what it only
// reads.
Stack run_aside(const Launch& launch, Copies& copies, bool with_ones) {
  const runtime::UnchargedMemory uncharged;
  const bridge::Effects effects(launch.op);
  Stack arguments = launch.arguments;
  for (size_t position = 0; position < arguments.size(); ++position) {
    arguments[position] = bridge::replace_tensors(arguments[position], [&](const at::Tensor& x) {
      if (!x.defined()) return x;
      if (effects.may_write(position)) {
        return copies.emplace(x.unsafeGetTensorImpl(), scratch_copy(x)).first->second;
      }
      return with_ones && !x.is_cpu() && x.has_storage() ? scratch_copy(x).fill_(1) : x;
    });
  }
  return launch.body({launch.op, arguments});
}

// An argument is resized if its copy was.
Stack rehearse(const Launch& launch) {
  for (const bridge::Operand& operand : launch.operands) {
    // This ends a lazy clone's sharing, which would move the memory later.
    if (operand.is_written) operand.tensor.storage().mutable_data();
  }
  Copies copies;
  Stack results;
  try {
    results = run_aside(launch, copies, /*with_ones=*/false);
  } catch (const std::exception&) {
    // The values may be to blame, as a divisor of 0 is. An error of shapes or dtypes comes again.
    results = run_aside(launch, copies, /*with_ones=*/true);
  }
  for (const bridge::Operand& operand : launch.operands) {
    const at::Tensor& tensor = operand.tensor;
    const auto found = copies.find(tensor.unsafeGetTensorImpl());
    if (found == copies.end() || found->second.sizes() == tensor.sizes()) continue;
    const at::Tensor& copy = found->second;
    tensor.resize_(copy.sizes());
    if (copy.is_non_overlapping_and_dense()) tensor.as_strided_(copy.sizes(), copy.strides());
  }
  for (size_t index = 0; index < results.size(); ++index) {
    const auto position = bridge::returned_argument(launch.op.schema(), index);
    if (position) results[index] = launch.arguments[*position];
  }
  return results;
}

// Gives the results fresh memory, since until a replay they hold no values.
void give_addresses(const std::vector<at::Tensor>& results, const Launch& launch) {
  std::unordered_set<const c10::StorageImpl*> settled;
  for (const bridge::Operand& operand : launch.operands) {
    if (operand.tensor.has_storage())
      settled.insert(operand.tensor.storage().unsafeGetStorageImpl());
  }
  for (const at::Tensor& result : results) {
    const c10::Storage& storage = result.storage();
    if (result.is_cpu() || !settled.insert(storage.unsafeGetStorageImpl()).second) continue;
    storage.set_data_ptr_noswap(runtime::allocate_on(result.device(), storage.nbytes()));
  }
}

void deliver_to(const at::Tensor& target, const at::Tensor& made, const c10::OperatorHandle& op) {
  TORCH_CHECK(made.sizes() == target.sizes(), "A graph cannot replay ", op.operator_name(),
              ", since the size of its result depends on values: it was ", target.sizes(),
              " in the capture, and is now ", made.sizes(), ". Move the op out of the capture.");
  if (made.numel() == 0 || made.const_data_ptr() == target.const_data_ptr()) return;
  if (made.strides() != target.strides()) return void(target.copy_(made));
  std::memcpy(target.mutable_data_ptr(), made.const_data_ptr(),
              at::detail::computeStorageNbytes(made.sizes(), made.strides(), made.itemsize()));
}

}  // namespace

Stack GraphNodes::record(const Launch& launch, c10::function_ref<Stack()> proceed) {
  if (ampdrv::settings().is_shapes_only) {
    is_empty_ = false;
    // Only the memory matters, and nothing is replayed.
    const runtime::Rehearsal rehearsal;
    const Stack results = proceed();
    for (const at::Tensor& result : new_tensors(launch.op, results)) {
      set_values(result, Values::unknown);
    }
    for (const bridge::Operand& operand : launch.operands) {
      if (operand.is_written) set_values(operand.tensor, Values::unknown);
    }
    return results;
  }
  const c10::impl::ExcludeDispatchKeyGuard plain(kProgramsModes);
  if (is_collective(launch)) {
    Stack results = move_no_values(launch, proceed);
    add(launch, {});
    return results;
  }
  if (launch.op.operator_name().name == "aten::resize_") return record_resize(launch, proceed);
  runtime::Rehearsal rehearsal;
  Stack results = rehearse(launch);
  const std::vector<at::Tensor> made = new_tensors(launch.op, results);
  give_addresses(made, launch);
  add(launch, made, std::move(rehearsal.draws));
  return results;
}

// The storage moves now, and each replay copies the bytes that it keeps.
Stack GraphNodes::record_resize(const Launch& launch, c10::function_ref<Stack()> proceed) {
  const at::Tensor& whole = launch.arguments.front().toTensor();
  const at::Tensor before = by_address(whole, launch);
  Stack results = move_no_values(launch, proceed);
  const int64_t kept = std::min(before.numel(), whole.numel());
  if (kept == 0) return results;
  const auto copy = c10::Dispatcher::singleton().findSchemaOrThrow("aten::copy_", "");
  add({{copy, Stack{whole.narrow(0, 0, kept), before.narrow(0, 0, kept), false}},
       bridge::Effects(copy),
       whole.device(),
       [](const bridge::Arguments& call) {
         return Stack{call.tensor("self").copy_(call.tensor("src"))};
       }},
      {});
  return results;
}

void GraphNodes::add(const Launch& launch, const std::vector<at::Tensor>& results,
                     std::vector<runtime::Draw> draws) {
  const auto keep = [&](const at::Tensor& tensor) { return by_address(tensor, launch); };
  Stack arguments;
  for (const c10::IValue& value : launch.arguments) {
    arguments.push_back(bridge::replace_tensors(value, keep));
  }
  std::vector<at::Tensor> targets;
  std::ranges::transform(results, std::back_inserter(targets), keep);
  Launch::Body run = [body = launch.body, targets,
                      waits = is_collective(launch)](const bridge::Arguments& call) {
    Stack given = body(call);
    if (waits) {
      if (!given.empty() && given.back().isCustomClass()) {
        if (const auto work = given.back().toCustomClass<c10d::Work>()) work->wait();
      }
      return given;
    }
    const std::vector<at::Tensor> made = new_tensors(call.op, given);
    for (size_t index = 0; index < made.size(); ++index) {
      deliver_to(targets.at(index), made[index], call.op);
    }
    // Interceptors must see the addresses that later launches read.
    auto next = targets.begin();
    for (size_t index = 0; index < given.size(); ++index) {
      if (bridge::returned_argument(call.op.schema(), index)) continue;
      given[index] = bridge::replace_tensors(given[index], [&](const at::Tensor& tensor) {
        if (!tensor.defined()) return tensor;
        if (!bridge::is_any_sparse(tensor)) return *next++;
        next += bridge::sparse_parts(tensor).size();
        return tensor;
      });
    }
    return given;
  };
  Node node{{{launch.op, arguments}, bridge::Effects(launch.op), launch.stream.device(), run},
            std::move(draws),
            ops::cublas_uses_tf32()};
  const std::lock_guard lock(mutex_);
  nodes_.push_back(std::move(node));
  is_empty_ = false;
}

at::Tensor GraphNodes::by_address(const at::Tensor& tensor, const Launch& launch) {
  if (!tensor.defined() || !tensor.has_storage()) return tensor;
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return tensor;
  const c10::Storage& storage = tensor.storage();
  // A kernel is given a CPU tensor's value, and only a copy reads its memory later.
  if (tensor.is_cpu() && bridge::family_of(launch.op.operator_name()) != "copy") {
    return scratch_copy(tensor);
  }
  auto place = tensor.is_cpu() ? nullptr : ampdrv::pool::find_place(storage.data());
  if (!place) return on_storage(tensor, storage, tensor.storage_offset());
  Memory memory{storage.getWeakStorageImpl(), place,
                c10::Storage(c10::Storage::use_byte_size_t(), storage.nbytes(),
                             c10::DataPtr(place->data, storage.device()),
                             runtime::device_allocator(), /*resizable=*/false),
                std::string(bridge::family_of(launch.op.operator_name()))};
  const std::lock_guard lock(mutex_);
  const auto entry =
      memory_.emplace(std::pair(storage.unsafeGetStorageImpl(), storage.data()), std::move(memory));
  return on_storage(tensor, entry.first->second.storage, tensor.storage_offset());
}

void GraphNodes::finish() {
  for (const auto& [key, memory] : memory_) {
    memory.storage.set_data_ptr_noswap({memory.place->data, memory.storage.device()});
  }
}

void GraphNodes::warn_of_lost_memory() {
  if (has_warned_) return;
  for (const auto& [key, memory] : memory_) {
    // Inductor's trees replay a compiled graph on new inputs, if those have the old addresses.
    if (!memory.place->is_lost || memory.first_op == "ampdev::call") continue;
    runtime::warn_of_hazard(c10::str(
        "A CUDA graph is replayed on freed memory: ", memory.storage.nbytes(), " bytes that its ",
        memory.first_op, " uses, which another tensor may have by now. Keep each tensor that the ",
        "capture used, and give it new values with copy_. Under autocast, pass ",
        "cache_enabled=False."));
    has_warned_ = true;
    return;
  }
}

void GraphNodes::replay(c10::Stream stream,
                        const std::vector<runtime::RegisteredState>& generators) {
  warn_of_lost_memory();
  const c10::impl::ExcludeDispatchKeyGuard plain(kProgramsModes);
  const runtime::UnchargedMemory uncharged;
  for (Node& node : nodes_) {
    std::vector<std::pair<at::Generator, at::Generator>> own_states;
    const auto restore = c10::make_scope_exit([&] {
      for (auto& [generator, state] : own_states) generator.graphsafe_set_state(state);
    });
    for (runtime::Draw& draw : node.draws) {
      for (const runtime::RegisteredState& registered : generators) {
        if (!registered.is_of(draw.state)) continue;
        own_states.emplace_back(draw.generator, draw.generator.graphsafe_get_state());
        draw.generator.graphsafe_set_state(registered.at_offset(draw.offset_in_graph));
      }
    }
    std::optional<ops::CudnnProducts> precision;
    if (node.uses_tf32 != ops::cublas_uses_tf32()) precision.emplace(node.uses_tf32);
    node.launch.stream = stream;
    bridge::submit(node.launch);
  }
}

std::vector<std::string> GraphNodes::ops() const {
  std::vector<std::string> names;
  for (const Node& node : nodes_) names.push_back(c10::toString(node.launch.op.operator_name()));
  return names;
}

}  // namespace torch_ampdev::observers

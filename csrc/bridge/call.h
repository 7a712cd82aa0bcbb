#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>

#include <bitset>
#include <optional>
#include <string_view>

namespace torch_ampdev::bridge {

// Holds one op's arguments, and after it has run, its results: nothing else.
using Stack = torch::jit::Stack;

// What a host kernel or an observer needs to know beyond the CPU aliases on the stack.
struct Call {
  const c10::OperatorHandle& op;
  c10::Device device;
  // Bit i is set if argument i was a CPU tensor, or a list that held one, before it was aliased.
  std::bitset<64> on_cpu;
  // For an op with a generator argument: the caller's, or the device's default one.
  std::optional<at::Generator> generator;

  // The position of the argument with this name in the op's schema. Throws if there is none.
  size_t position_of(std::string_view argument) const;

  // Runs ATen's CPU kernel. A random op draws from a CPU generator derived from `generator`.
  void run_cpu_kernel(Stack& stack) const;
};

// Whether the op writes to this argument. Batch norm's schemas do not say so of its running
// statistics, and this does.
bool is_written(const c10::Argument& argument);

// "add" for aten::add.Tensor, aten::add_.Tensor and aten::add.out alike.
std::string_view family_of(const c10::OperatorName& op);

// Calls `visit` on each defined tensor in an argument or a result, lists included.
template <typename Visit>
void for_each_tensor(const c10::IValue& value, Visit&& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) for_each_tensor(item, visit);
  }
}

// A copy of `value` with each tensor replaced. Lists are rebuilt, since the caller shares them.
template <typename Replace>
c10::IValue replace_tensors(const c10::IValue& value, Replace&& replace) {
  if (value.isTensor()) return replace(value.toTensor());
  if (!value.isList() || value.isIntList() || value.isBoolList() || value.isDoubleList()) {
    return value;
  }
  c10::impl::GenericList list(value.toList().elementType());
  list.reserve(value.toListRef().size());
  for (const c10::IValue& item : value.toListRef()) list.push_back(replace_tensors(item, replace));
  return list;
}

}  // namespace torch_ampdev::bridge

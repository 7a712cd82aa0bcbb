#include "bridge/workspaces.h"

#include "runtime/allocator.h"

namespace torch_ampdev::bridge {
namespace {

std::optional<c10::Device> first_device_among(c10::ArrayRef<c10::IValue> values) {
  for (const c10::IValue& value : values) {
    if (!value.isTensor() || !value.toTensor().defined()) continue;
    if (runtime::is_ours(value.toTensor().device())) return value.toTensor().device();
  }
  return std::nullopt;
}

}  // namespace

const at::Tensor& Footprint::result(size_t index) const {
  static const at::Tensor undefined;
  return index < results_.size() && results_[index].isTensor() ? results_[index].toTensor()
                                                               : undefined;
}

void Footprint::charge(size_t index) const {
  const at::Tensor& tensor = result(index);
  if (tensor.defined()) charge_as(index, static_cast<int64_t>(tensor.storage().nbytes()));
}

void Footprint::charge_results() const {
  for (size_t index = 0; index < results_.size(); ++index) charge(index);
}

void Footprint::charge_as(size_t index, int64_t bytes) const {
  const at::Tensor& tensor = result(index);
  if (std::exchange(settled_, settled_ | 1u << index) >> index & 1) return;
  if (bytes > 0 && tensor.defined()) runtime::charge_now(tensor.storage(), bytes);
}

const Workspaces::Rule* Workspaces::find(const c10::OperatorName& op) const {
  const auto found = rules_.find(op);
  return found == rules_.end() ? nullptr : &found->second;
}

[[gnu::flatten]] Stack run_and_charge(const Workspaces::Rule& rule, const Arguments& call,
                                      c10::function_ref<Stack()> run) {
  const std::optional<c10::Device> device = first_device_among(call.values);
  if (!device || runtime::UnchargedMemory::is_on()) return run();
  Stack results = [&] {
    const runtime::UnchargedMemory until_the_rule;
    return run();
  }();
  const Footprint footprint(call, results, *device);
  rule.charge(footprint);
  footprint.charge_results();
  return results;
}

}  // namespace torch_ampdev::bridge

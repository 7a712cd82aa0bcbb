#include "bridge/host_kernels.h"

#include <algorithm>

namespace torch_ampdev::bridge {
namespace {

std::vector<void (*)(HostKernels&)>& deferred() {
  static std::vector<void (*)(HostKernels&)> fills;
  return fills;
}

std::vector<c10::OperatorName> cpu_ops_in_family(std::string_view family) {
  auto& dispatcher = c10::Dispatcher::singleton();
  static const std::vector<c10::OperatorName> all = dispatcher.getAllOpNames();
  std::vector<c10::OperatorName> found;
  for (const c10::OperatorName& name : all) {
    if (family_of(name) != family || !name.name.starts_with("aten::")) continue;
    const auto op = dispatcher.findSchema(name);
    if (op && op->hasKernelForDispatchKey(c10::DispatchKey::CPU)) found.push_back(name);
  }
  return found;
}

// A name that this torch lacks is kept and never looked up, so one build serves several versions.
std::vector<c10::OperatorName> expand(std::string_view name) {
  const size_t dot = name.find('.');
  const std::string base(name.substr(0, dot));
  const std::string overload(dot == std::string_view::npos ? "" : name.substr(dot + 1));
  if (overload == "*") return cpu_ops_in_family(base);
  return {{base.find("::") == std::string::npos ? "aten::" + base : base, overload}};
}

}  // namespace

void HostKernels::add(const HostKernel& kernel, Names names) {
  for (const std::string_view name : names) {
    for (const c10::OperatorName& op : expand(name)) {
      TORCH_INTERNAL_ASSERT(!entries_[op].kernel, op, " has two host kernels");
      entries_[op].kernel = kernel;
    }
  }
}

void HostKernels::check(const Check& check, Names names) {
  for (const std::string_view name : names) {
    for (const c10::OperatorName& op : expand(name)) entries_[op].checks.push_back(check);
  }
}

void HostKernels::keep_small_calls_on_one_thread(Names names) {
  for (const std::string_view name : names) {
    for (const c10::OperatorName& op : expand(name)) entries_[op].is_serial_if_small = true;
  }
}

const HostEntry* HostKernels::find(const c10::OperatorName& op) const {
  const auto found = entries_.find(op);
  return found == entries_.end() ? nullptr : &found->second;
}

bool HostKernels::has_kernel_in_family_of(const c10::OperatorName& op) const {
  const std::string_view family = family_of(op);
  return std::ranges::any_of(entries_, [&](const auto& entry) {
    return entry.second.kernel && family_of(entry.first) == family;
  });
}

const HostKernels& host_kernels() {
  static const HostKernels* const table = [] {
    auto* filled = new HostKernels;
    for (const auto fill : deferred()) fill(*filled);
    return filled;
  }();
  return *table;
}

bool defer_host_kernels(void (*fill)(HostKernels&)) {
  deferred().push_back(fill);
  return true;
}

}  // namespace torch_ampdev::bridge

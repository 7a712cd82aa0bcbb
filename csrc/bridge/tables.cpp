#include "bridge/tables.h"

#include <atomic>

#include "bridge/workspaces.h"

namespace torch_ampdev::bridge {
namespace {

std::atomic<bool> speed_kernels = true;
std::vector<Row> rows;

bool is_composite(const c10::OperatorHandle& op) {
  using c10::DispatchKey;
  return !op.hasKernelForDispatchKey(DispatchKey::CPU) &&
         (op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd) ||
          op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutograd) ||
          op.hasKernelForDispatchKey(DispatchKey::CompositeExplicitAutogradNonFunctional));
}

// A name that this torch lacks gives none, since it may be another release's. A test checks that.
std::vector<c10::OperatorName> find_ops(const std::string& name) {
  using Ops = std::vector<c10::OperatorName>;
  const c10::OperatorName wanted = parse_op_name(name);
  if (wanted.overload_name != "*") {
    return c10::Dispatcher::singleton().findSchema(wanted) ? Ops{wanted} : Ops();
  }
  static std::unordered_map<std::string, Ops> families = [] {
    std::unordered_map<std::string, Ops> all;
    for (const c10::OperatorHandle& op : all_ops()) {
      const c10::OperatorName& found = op.operator_name();
      if (!is_composite(op)) all[std::string(family_of(found))].push_back(found);
    }
    return all;
  }();
  return families[std::string(family_of(wanted))];
}

std::vector<c10::OperatorName> add_row(const char* kind, Reason reason, const Names& names) {
  Row& row = rows.emplace_back(Row{kind, reason, {}});
  std::vector<c10::OperatorName> all;
  for (const std::string& name : names) {
    Names& found = row.ops[name];
    for (const c10::OperatorName& op : find_ops(name)) {
      found.push_back(c10::toString(all.emplace_back(op)));
    }
  }
  return all;
}

template <typename Table>
Table& filled() {
  static Table& table = *[] {
    auto* made = new Table;
    for (const auto fill : blocks_of<Table>()) fill(*made);
    return made;
  }();
  return table;
}

}  // namespace

void set_speed_kernels(bool are_on) { speed_kernels = are_on; }
bool are_speed_kernels_on() { return speed_kernels.load(std::memory_order_relaxed); }

const std::vector<Row>& table_rows() { return rows; }
DeviceOps& device_ops() { return filled<DeviceOps>(); }
const HostKernels& host_kernels() { return filled<HostKernels>(); }
const Workspaces& workspaces() { return filled<Workspaces>(); }

void DeviceOps::add_each(Reason reason, const Names& names, const Keys& keys,
                         c10::function_ref<torch::CppFunction()> make_kernel) {
  for (const c10::OperatorName& op : add_row("device op", reason, names)) {
    for (const c10::DispatchKey key : keys) {
      TORCH_INTERNAL_ASSERT(!has(op, key), op, " has two device ops for ", key);
      install(op, key, make_kernel());
    }
  }
}

void DeviceOps::fall_back(c10::DispatchKey key, torch::CppFunction kernel) {
  library("_", key).fallback(std::move(kernel));
}

void DeviceOps::install(const c10::OperatorName& op, c10::DispatchKey key,
                        torch::CppFunction kernel) {
  const std::string name = c10::toString(op);
  taken_.emplace(name, key);
  library(*op.getNamespace(), key).impl(name.c_str(), std::move(kernel));
}

bool DeviceOps::has(const c10::OperatorName& op, c10::DispatchKey key) const {
  return taken_.contains({c10::toString(op), key});
}

torch::Library& DeviceOps::library(std::string_view name_space, c10::DispatchKey key) {
  const std::string name(name_space);
  return libraries_.try_emplace({name, key}, torch::Library::IMPL, name, key, __FILE__, __LINE__)
      .first->second;
}

std::vector<HostEntry*> HostKernels::entries(const char* kind, Reason reason, const Names& names) {
  std::vector<HostEntry*> found;
  for (const c10::OperatorName& op : add_row(kind, reason, names)) found.push_back(&entries_[op]);
  return found;
}

void HostKernels::add_untyped(Reason reason, const Names& names,
                              const decltype(HostEntry::kernel)& kernel) {
  for (HostEntry* entry : entries("host kernel", reason, names)) {
    TORCH_INTERNAL_ASSERT(!entry->kernel, "one of ", c10::Join(", ", names), " has two kernels");
    entry->kernel = kernel;
    entry->is_for_speed = reason == Reason::speed;
  }
}

void HostKernels::keep_small_calls_on_one_thread(const Names& names) {
  for (HostEntry* entry : entries("one thread", Reason::speed, names)) {
    entry->is_serial_if_small = true;
  }
}

const HostEntry* HostKernels::find(const c10::OperatorName& op) const {
  const auto found = entries_.find(op);
  return found == entries_.end() ? nullptr : &found->second;
}

void Workspaces::add_untyped(const Names& names, const Rule& rule) {
  for (const c10::OperatorName& op : add_row("workspace", Reason::cuda_rule, names)) {
    if (!runtime::is_cuda_mode()) continue;
    TORCH_INTERNAL_ASSERT(rules_.emplace(op, rule).second, op, " has two workspace rules");
  }
}

}  // namespace torch_ampdev::bridge

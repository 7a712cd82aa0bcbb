#include "bridge/observers.h"

#include <algorithm>
#include <vector>

#include "runtime/rehearsal.h"

namespace torch_ampdev::bridge {
namespace {

using Observers = std::vector<std::pair<int, Observer*>>;  // By depth.

Observers& observers() {
  static auto* const all = new Observers;
  return *all;
}

void run_from(Observers::const_iterator next, const Call& call, const Stack& results,
              c10::function_ref<void()> run) {
  while (next != observers().end() && !next->second->is_active()) ++next;
  if (next == observers().end()) return run();
  next->second->observe(call, results, [&] { run_from(std::next(next), call, results, run); });
}

}  // namespace

bool add_observer(Observer* observer, int depth) {
  observers().emplace_back(depth, observer);
  std::ranges::stable_sort(observers(), {}, &Observers::value_type::first);
  return true;
}

bool has_active_observer() {
  return std::ranges::any_of(observers(),
                             [](const auto& entry) { return entry.second->is_active(); }) &&
         !runtime::Rehearsal::current();
}

void run_observed(const Call& call, const Stack& results, c10::function_ref<void()> run) {
  run_from(observers().begin(), call, results, run);
}

}  // namespace torch_ampdev::bridge

#include "bridge/effects.h"

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "bridge/syncs.h"

namespace torch_ampdev::bridge {
namespace {

bool always(const Arguments&) { return true; }
bool never(const Arguments&) { return false; }

bool is_false(const c10::IValue& flag) { return flag.isBool() && !flag.toBool(); }

bool is_training(const Arguments& call) { return !is_false(call.find("training")); }
bool updates_statistics(const Arguments& call) {
  return is_training(call) && !call.family().ends_with("backward");
}
bool has_beta(const Arguments& call) { return !call["beta"].toScalar().equal(0); }
bool is_later_step(const Arguments& call) { return !call["is_first_step"].toBool(); }
bool has_grad_scale(const Arguments& call) { return call.tensor("grad_scale").defined(); }
bool is_amsgrad(const Arguments& call) { return call["amsgrad"].toBool(); }

bool is_root(const Arguments& call) {
  const auto group = call["process_group"].toCustomClass<c10d::ProcessGroup>();
  return group->getRank() == call["root_rank"].toInt();
}
bool is_not_root(const Arguments& call) { return !is_root(call); }

const Selector kFusedOptimizers{{"_fused_sgd", "_fused_adam", "_fused_adamw", "_fused_adagrad"}};
const Selector kOtherItemwiseOps{{"_foreach_*", "_amp_foreach_*"}};

// Where the schema is not the whole truth. By it, `out` is only written, any other marked argument
// is read and written, and the rest are only read. A null condition leaves that as it is.
const struct {
  Selector selector;
  Effects::Condition reads;
  Effects::Condition writes;
} kUses[] = {
    {{{"*"}, "running_mean"}, always, updates_statistics},
    {{{"*"}, "running_var"}, always, updates_statistics},
    {{{"rrelu_with_noise"}, "noise"}, never, is_training},
    {{{"addmm", "baddbmm", "addmv", "addr"}, "self"}, has_beta, nullptr},
    {{{"copy", "fill", "zero", "_foreach_copy", "_foreach_zero"}, "self"}, never, nullptr},
    {{{"uniform", "normal", "log_normal", "exponential", "cauchy", "geometric", "random"}, "self"},
     never,
     nullptr},
    // bernoulli.out takes its probabilities as `self`.
    {{{"bernoulli"}, "self"},
     [](const Arguments& call) { return call.find("p").isNone(); },
     nullptr},
    {{{"_cummax_helper", "_cummin_helper"}, "values"}, never, always},
    {{{"_cummax_helper", "_cummin_helper"}, "indices"}, never, always},

    {{kFusedOptimizers.families, "grads"}, always, has_grad_scale},
    {{{"_fused_sgd"}, "momentum_buffer_list"}, is_later_step, always},
    {{{"_fused_adam", "_fused_adamw"}, "max_exp_avg_sqs"}, is_amsgrad, is_amsgrad},
    {{{"_fused_adagrad"}, "state_steps"}, always, never},

    {{{"c10d::*"}, "output*"}, never, always},
    {{{"c10d::allreduce*"}, "tensors"}, always, always},
    {{{"c10d::reduce"}, "tensors"}, always, is_root},
    {{{"c10d::broadcast"}, "tensors"}, is_root, is_not_root},
    {{{"c10d::recv*"}, "tensors"}, never, always},
    {{{"c10d::barrier", "c10d::monitored_barrier"}, "tensor"}, never, never},
};

}  // namespace

Effects::Effects(const c10::OperatorHandle& op) : waits_(never) {
  const std::string_view family = family_of(op.operator_name());
  for (const c10::Argument& argument : op.schema().arguments()) {
    const bool is_marked = argument.alias_info() && argument.alias_info()->isWrite();
    Use use{argument.is_out() ? never : always, is_marked ? always : never, is_marked};
    for (const auto& [selector, reads, writes] : kUses) {
      if (!selector.matches(family, argument.name())) continue;
      use = {reads, writes ? writes : use.writes, is_marked || (writes && writes != never)};
    }
    uses_.push_back(use);
  }
  if (may_wait(family)) waits_ = makes_host_wait;
  is_itemwise_ = kFusedOptimizers.matches(family) || kOtherItemwiseOps.matches(family);
}

bool Effects::computes(const Arguments& call, size_t result) {
  // Its log sums are padded with infinity.
  if (result == 1 && call.family() == "_efficient_attention_forward") return false;
  const c10::IValue& mask = call.find("output_mask");
  return !mask.isList() || result >= mask.toListRef().size() || !is_false(mask.toListRef()[result]);
}

std::vector<Selector> Effects::selectors() {
  std::vector<Selector> all = sync_selectors();
  all.push_back(kOtherItemwiseOps);
  for (const auto& row : kUses) all.push_back(row.selector);
  return all;
}

}  // namespace torch_ampdev::bridge

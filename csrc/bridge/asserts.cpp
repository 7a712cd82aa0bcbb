#include "bridge/asserts.h"

#include <c10/util/ScopeExit.h>

#include "bridge/launch.h"
#include "runtime/rehearsal.h"
#include "runtime/strict.h"

namespace torch_ampdev::bridge {
namespace {

void to_zeros(const Arguments&, const at::Tensor& values) { values.zero_(); }

// A mask decides the result's shape, which the host checks.
void to_zeros_unless_mask(const Arguments&, const at::Tensor& values) {
  if (values.dtype() != at::kBool && values.dtype() != at::kByte) values.zero_();
}

void put_all_at(const at::Tensor& values, int64_t position, int64_t total) {
  values.zero_();
  (values.dim() == 0 ? values : values.narrow(-1, position, 1)).fill_(total);
}

void to_certainty(const Arguments&, const at::Tensor& values) { put_all_at(values, 0, 1); }

// Without output_size the host reads the repeats, and checks them itself.
void to_output_size(const Arguments& call, const at::Tensor& repeats) {
  if (const auto& size = call["output_size"]; !size.isNone()) put_all_at(repeats, 0, size.toInt());
}

void to_one_bag(const Arguments& call, const at::Tensor& offsets) {
  put_all_at(offsets, -1, offsets.numel() > 1 ? call.tensor("indices").numel() : 0);
}

const Selector kBags{{"_embedding_bag", "_embedding_bag_forward_only"}};

// The arguments whose values CUDA's kernels assert on. Composites, such as embedding, one_hot and
// cross_entropy, reach one of these.
const std::pair<Selector, Asserts::MakeHarmless> kAsserted[] = {
    {{{"index", "_index_put_impl"}, "indices"}, to_zeros_unless_mask},
    {{{"index_select", "index_add", "index_copy", "index_fill", "index_reduce", "take", "put",
       "gather", "scatter", "scatter_add", "scatter_reduce"},
      "index"},
     to_zeros},
    {{{"masked_scatter"}, "mask"}, to_zeros},
    {{{"repeat_interleave"}, "repeats"}, to_output_size},
    {{{"embedding_renorm", "max_unpool2d", "max_unpool3d"}, "indices"}, to_zeros},
    {{kBags.families, "indices"}, to_zeros},
    {{kBags.families, "offsets"}, to_one_bag},
    {{{"nll_loss*", "multi_margin_loss*", "multilabel_margin_loss*", "binary_cross_entropy"},
      "target"},
     to_zeros},
    {{{"binary_cross_entropy", "bernoulli", "poisson"}, "self"}, to_zeros},
    {{{"bernoulli"}, "p"}, to_zeros},
    {{{"multinomial", "_assert_async"}, "self"}, to_certainty},
};

// An interceptor only while an assert has failed, so that a sound device pays nothing.
const std::shared_ptr<const Interceptor>& assert_checker() {
  static const auto* const checker = new std::shared_ptr<const Interceptor>(
      new Interceptor([](const Launch& launch, c10::function_ref<Stack()> proceed) {
        runtime::check_for_failed_assert(launch.waits);
        if (!runtime::has_failed_assert()) remove_interceptor(assert_checker());
        return proceed();
      }));
  return *checker;
}

}  // namespace

Asserts::Asserts(const c10::OperatorHandle& op, const Effects& effects) {
  const std::string_view family = family_of(op.operator_name());
  for (const auto& [selector, make_harmless] : kAsserted) {
    if (!selector.matches(family)) continue;
    const auto position = op.schema().argumentIndexWithName(selector.argument);
    if (position && !effects.may_write(*position)) suspects_.emplace_back(*position, make_harmless);
  }
}

std::vector<Selector> Asserts::selectors() {
  std::vector<Selector> all;
  for (const auto& [selector, make_harmless] : kAsserted) all.push_back(selector);
  return all;
}

std::optional<Stack> Asserts::try_again(Call call, Trial trial, Run run) const {
  const auto copy = [](const at::Tensor& tensor) {
    return tensor.defined() ? tensor.clone() : tensor;
  };
  try {
    Stack stack = call.values.vec();
    for (size_t position = 0; position < stack.size(); ++position) {
      if (trial == Trial::harmless_in_place || !call.effects.may_write(position)) continue;
      stack[position] = replace_tensors(stack[position], copy);
    }
    for (const auto& [position, make_harmless] : suspects_) {
      stack[position] = replace_tensors(stack[position], copy);
      if (trial == Trial::as_given) continue;
      for_each_tensor(stack[position], std::bind_front(make_harmless, call));
    }
    if (call.generator) call.generator = call.generator->clone();
    call.values = stack;
    run(call, stack);
    return stack;
  } catch (const c10::Error&) {
    return std::nullopt;
  }
}

std::optional<Stack> Asserts::recover(const Call& call, const c10::Error& error, Run run) const {
  // Copies alone cure some errors, such as an overlap.
  if (try_again(call, Trial::as_given, run)) return std::nullopt;
  std::optional<Stack> results =
      try_again(call, runtime::is_strict() ? Trial::harmless_in_place : Trial::harmless, run);
  if (results) {
    fail_assert({std::string(call.family()), error.msg(),
                 dynamic_cast<const c10::IndexError*>(&error) != nullptr});
  }
  return results;
}

void fail_assert(const runtime::FailedAssert& failure) {
  if (runtime::Rehearsal::current()) return;
  const auto check_from_now_on = c10::make_scope_exit([] {
    remove_interceptor(assert_checker());
    add_interceptor(assert_checker());
  });
  runtime::record_failed_assert(failure);
}

}  // namespace torch_ampdev::bridge

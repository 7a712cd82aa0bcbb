// Tells a device-side assert from an error that a GPU raises on the host.
//
// A CPU kernel throws for both. So a call that has thrown is tried again on copies, with harmless
// values in the arguments that CUDA's kernel asserts on. If that alone cures it, it is an assert.
#pragma once

#include <c10/util/FunctionRef.h>

#include "bridge/call.h"
#include "runtime/asserts.h"

namespace torch_ampdev::bridge {

class Asserts {
 public:
  using Run = c10::function_ref<void(const Call&, Stack&)>;
  using MakeHarmless = void (*)(const Arguments&, const at::Tensor& values);

  Asserts(const c10::OperatorHandle& op, const Effects& effects);

  bool has_any() const { return !suspects_.empty(); }

  // For a call that has thrown `error`. It gives nothing if that is the host's own. An assert is
  // thrown, or in strict mode gives results of the right shapes. No program can read their values.
  std::optional<Stack> recover(const Call& call, const c10::Error& error, Run run) const;

  // Every name in the table, for the test that each exists.
  static std::vector<Selector> selectors();

 private:
  enum class Trial { as_given, harmless, harmless_in_place };

  std::optional<Stack> try_again(Call call, Trial trial, Run run) const;

  std::vector<std::pair<size_t, MakeHarmless>> suspects_;  // By position.
};

// runtime::record_failed_assert, after which each launch checks for it.
void fail_assert(const runtime::FailedAssert& failure);

}  // namespace torch_ampdev::bridge

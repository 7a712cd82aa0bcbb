#pragma once

#include "ops/checks.h"
#include "runtime/hazards.h"

namespace torch_ampdev::ops {

// Like `alerts`, for an op that an earlier release ran. Under "ampdev" it is a hazard, not an
// error.
inline auto alerts_as_cuda(const char* kernel, bool (*holds)(const Call&) = nullptr) {
  return [=](const Call& call) {
    at::Context& context = at::globalContext();
    if (!context.deterministicAlgorithms() || (holds && !holds(call))) return;
    if (runtime::is_cuda_mode() || context.deterministicAlgorithmsWarnOnly()) {
      return context.alertNotDeterministic(kernel);
    }
    runtime::warn_of_refusal(c10::str(kernel,
                                      " does not have a deterministic implementation, but you set "
                                      "'torch.use_deterministic_algorithms(True)'."));
  };
}

}  // namespace torch_ampdev::ops

#pragma once

#include <ATen/core/Generator.h>

#include "bridge/effects.h"

namespace torch_ampdev::bridge {

// What a host kernel or an observer is given. The arguments are CPU aliases, and are gone once the
// kernel has returned.
struct Call : Arguments {
  const Effects& effects;
  c10::Device device;
  // For an op with a generator argument: the caller's, or the device's default one.
  std::optional<at::Generator> generator = std::nullopt;

  bool reads(size_t position) const { return effects.reads(*this, position); }
  bool writes(size_t position) const { return effects.writes(*this, position); }

  // A random op draws from a CPU generator that is derived from `generator`.
  Stack run_cpu_kernel(Stack stack) const;
};

}  // namespace torch_ampdev::bridge

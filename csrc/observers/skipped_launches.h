// The parts of a launch that still happen when the shapes-only mode skips its arithmetic.
#pragma once

#include "bridge/launch.h"

namespace torch_ampdev::observers {

// The op's results, if each is one of its arguments.
std::optional<bridge::Stack> returned_arguments(const bridge::Arguments& call);

// Throws for the arguments that CUDA refuses, as the bridge would.
void run_host_checks(const bridge::Launch& launch);

// The layout of a convolution's results in CUDA mode.
at::MemoryFormat convolution_format(const bridge::Launch& launch);

// For a collective, which then sends nothing, and for a storage's resize, which copies nothing.
bridge::Stack move_no_values(const bridge::Launch& launch,
                             c10::function_ref<bridge::Stack()> proceed);

}  // namespace torch_ampdev::observers

// In the shapes-only mode, and only there, the CPU's ops are launches too.
#pragma once

#include "bridge/launch.h"

namespace torch_ampdev::observers {

// Wraps each of ATen's CPU kernels, and the CPU's collectives, for good. The interceptor sees the
// calls that have a storage of `small_bytes` or more, or one with values that are not known, and
// those that may make a large one.
void intercept_cpu_ops(bridge::Interceptor interceptor, size_t small_bytes);

// Whether the op's own CPU kernel reads or writes more than one value.
bool touches_cpu_values(const c10::OperatorHandle& op);

// For good, and without the dispatcher's warning.
void replace_kernel(const c10::OperatorHandle& op, c10::DispatchKey key,
                    std::function<void(const bridge::Arguments&, bridge::Stack&)> kernel);

// While this is on, this thread's CPU ops that only write to their arguments do nothing. A
// structured op's composite then checks the arguments and allocates the results, and no more.
void set_dry_run(bool is_on);

}  // namespace torch_ampdev::observers

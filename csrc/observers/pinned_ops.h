// Sees the CPU's ops on pinned memory, through the profiler's callbacks. They can be switched on
// and off while other threads run ops, and cost nothing while they are off.
#pragma once

#include "bridge/arguments.h"

namespace torch_ampdev::observers {

// It is called before an op that uses the values of a pinned tensor, and what it throws is the op's
// error. With `is_export`, the op is the one that numpy() and tolist() start with.
using PinnedOpHandler = void (*)(const bridge::Arguments& call, bool is_export);

// Null stops it. The caller must keep its calls from overlapping.
void watch_pinned_ops(PinnedOpHandler handler);

}  // namespace torch_ampdev::observers

// Which bytes an op reads and writes on a GPU, and from which side.
#pragma once

#include "bridge/launch.h"
#include "observers/race_detector.h"
#include "runtime/recent_writes.h"

namespace torch_ampdev::observers {

using TouchList = c10::SmallVector<Touch, 4>;

struct Touches {
  c10::Stream stream;
  TouchList on_stream = {};
  TouchList on_host = {};  // Of pinned memory, while the op is being launched.
  // A copy between devices waits for the target's stream, which then waits for the copy.
  std::optional<c10::Stream> peer = std::nullopt;
  bool waits = false;
};

// Runs the launch, and leaves its results in `results`.
Touches run_and_find_touches(const bridge::Launch& launch, SourceLine line,
                             c10::function_ref<bridge::Stack()> proceed, bridge::Stack& results);

Touch touch_of(const runtime::RecentWrites::Write& write);

// Of a CPU op's pinned arguments.
TouchList find_host_touches(const bridge::Arguments& call, SourceLine line);

// Whether it is a dense CPU tensor whose memory is pinned.
bool is_in_pinned_memory(const at::Tensor& tensor);

}  // namespace torch_ampdev::observers

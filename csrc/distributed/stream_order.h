// Where collectives run among a GPU's streams. A group has a stream of its own on each device,
// which waits for the caller's. The caller's waits for it at wait(), or at once if the call is not
// async.
#pragma once

#include "bridge/launch.h"
#include "distributed/request.h"
#include "runtime/streams.h"

namespace torch_ampdev::distributed {

// The end of some of a group's work.
struct WorkEnd {
  std::vector<std::shared_ptr<const runtime::Event>> events;
  bool blocks_host = false;  // As gloo's work and a barrier do.

  void wait() const;
  // The host has learnt of it.
  void finish() const;
};

// Of all that the group has started.
WorkEnd end_of_group(GroupId group);

// Whether the call outlasts its launch, on the group's stream.
bool is_async(const bridge::Arguments& call);

// Submits a launch that was made for the caller's stream.
bridge::Stack submit_collective(bridge::Launch launch, const Request& request);

}  // namespace torch_ampdev::distributed

// Sends and receives that end by themselves, as a GPU's do.
#pragma once

#include "distributed/in_flight.h"

namespace torch_ampdev::distributed {

// gloo's `host` is complete only once it has been waited for, and only one wait is allowed. So a
// thread waits, and the result follows it. The caller keeps `host` until the result is complete.
WorkPtr watch_transfer(c10d::Work& host, std::chrono::milliseconds timeout);

// gloo has no connection from a rank to itself. The second of a pair copies the bytes of `buffer`.
WorkPtr transfer_to_self(GroupId group, Kind kind, int64_t tag, const at::Tensor& buffer,
                         std::chrono::milliseconds timeout);

// Throws if any is not, and aborts those.
void check_transfers_to_self_are_matched(GroupId group);

}  // namespace torch_ampdev::distributed

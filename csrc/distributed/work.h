#pragma once

#include "distributed/in_flight.h"
#include "distributed/stream_order.h"

namespace torch_ampdev::distributed {

// The handle that a caller gets for `parts`, the backend's work on aliases. Its results are the
// device's tensors. With a `position`, it also stands for all that is queued before that.
WorkPtr make_device_work(InFlights parts, Tensors results, std::optional<Position> position);

// Says what a stream waits for when it waits for a handle of ours.
void set_end(c10d::Work& work, WorkEnd end);

// Closes the group's batch, and gives the one handle for all of it.
WorkPtr end_coalescing(GroupId group);

}  // namespace torch_ampdev::distributed

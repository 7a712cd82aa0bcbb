// The work that outlasts the call that started it, whether or not the caller keeps its handle.
#pragma once

#include <c10/util/FunctionRef.h>

#include <atomic>
#include <memory>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <vector>

namespace torch_ampdev::distributed {

using Tensors = std::vector<at::Tensor>;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;
using GroupId = int64_t;  // ProcessGroup::getID().

enum class Kind { collective, send, receive };

// A moment in a group's sequence of calls.
struct Position {
  GroupId group;
  uint64_t order;
};

Position next_position(GroupId group);

// The memory that one call uses.
class Footprint {
 public:
  Footprint(const Tensors& read, const Tensors& written);
  explicit Footprint(const c10::Storage& written);

  bool conflicts_with(const Footprint& other) const;

 private:
  struct Span {
    const char* begin;
    const char* end;
    bool is_written;
  };
  std::vector<Span> spans_;
};

struct InFlight {
  Position position;
  Kind kind;
  c10::DeviceIndex device;
  Footprint footprint;
  WorkPtr work = {};
  // gloo's own work, while a thread waits for it on behalf of `work`. That thread must not be the
  // one to free tensors, which takes the GIL.
  WorkPtr watched = {};
  // As with NCCL, the call's memory stays allocated until it is waited for.
  std::vector<c10::Storage> stashed = {};
  bool is_batched = false;
  // The program has had its result or its error, or has destroyed its group.
  std::atomic<bool> is_settled = false;
};
using InFlights = std::vector<std::shared_ptr<InFlight>>;

void add_in_flight(const std::shared_ptr<InFlight>& item);

// A Python program waits through this, which lets go of the GIL. torch holds it in some calls, such
// as get_future(), and gloo's threads take it between two collectives.
using Waiter = bool (*)(c10::function_ref<bool()> wait);
void set_waiter(Waiter waiter);

// False if one was aborted.
bool wait_for(const InFlights& items, std::chrono::milliseconds timeout = kNoTimeout);

// What NCCL's watchdog would say: how an error counts, and the group's first.
c10d::WorkResult result_of(const std::exception_ptr& error);
c10d::WorkResult result_of_group(GroupId group);

// A GPU runs a group's collectives in order, on one stream. These come before `position` on it.
InFlights queued_before(Position position);

// Waits until `next` may start. gloo would run two calls at once on the same memory.
void wait_for_conflicts(const InFlight& next);

// Waits until nothing in flight uses a storage's memory.
void wait_for_users_of(const c10::Storage& storage);

// What synchronizing a device does.
void wait_for_device(c10::DeviceIndex device);

// Ends a group's work. It waits for these kinds, ignoring their errors, and abandons the rest.
void close_group(GroupId group, const std::vector<Kind>& awaited);

// Coalescing: the calls of a batch count as simultaneous, and share one handle.
void open_batch(GroupId group);
bool has_open_batch(GroupId group);
InFlights close_batch(GroupId group);

}  // namespace torch_ampdev::distributed

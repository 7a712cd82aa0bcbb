#include "distributed/in_flight.h"

#include <ATen/EmptyTensor.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <unordered_map>

#include "ampdrv/fork_safe_mutex.h"

namespace torch_ampdev::distributed {
namespace {

// Leaked, since the work may outlive Python.
InFlights& in_flight = *new InFlights;
auto& open_batches = *new std::unordered_map<GroupId, InFlights>;
auto& raised_errors = *new std::unordered_map<GroupId, std::exception_ptr>;
Waiter waiter = [](c10::function_ref<bool()> wait) { return wait(); };

[[nodiscard]] std::lock_guard<std::mutex> lock_in_flight() {
  return std::lock_guard(ampdrv::fork_safe_mutex<InFlight>());
}

// A failure stays until a wait has raised it.
bool is_over(const InFlight& item) {
  return item.work->isCompleted() ? item.is_settled || !item.work->exception()
                                  : item.is_settled && !item.watched;
}

void forget_finished() {
  // Freeing a tensor can take the GIL, so these must outlive the lock.
  InFlights finished;
  const auto lock = lock_in_flight();
  std::erase_if(in_flight, [&](const auto& item) {
    if (!is_over(*item)) return false;
    finished.push_back(item);
    return true;
  });
}

void settle(InFlight& item) {
  std::vector<c10::Storage> stashed;  // Freed after the lock.
  const auto lock = lock_in_flight();
  stashed.swap(item.stashed);
  item.is_settled = true;
}

template <typename Predicate>
InFlights unsettled(Predicate&& is_wanted) {
  forget_finished();
  InFlights wanted;
  const auto lock = lock_in_flight();
  std::ranges::copy_if(in_flight, std::back_inserter(wanted),
                       [&](const auto& item) { return !item->is_settled && is_wanted(*item); });
  return wanted;
}

}  // namespace

Position next_position(GroupId group) {
  static std::atomic<uint64_t> calls = 0;
  return {group, ++calls};
}

Footprint::Footprint(const Tensors& read, const Tensors& written) {
  for (const Tensors* tensors : {&read, &written}) {
    for (const at::Tensor& tensor : *tensors) {
      if (tensor.is_sparse()) continue;
      const auto* begin = static_cast<const char*>(tensor.const_data_ptr());
      const size_t bytes = at::detail::computeStorageNbytes(
          tensor.sizes(), tensor.strides(), tensor.itemsize(), /*storage_offset=*/0);
      spans_.push_back({begin, begin + bytes, tensors == &written});
    }
  }
}

Footprint::Footprint(const c10::Storage& written) {
  const auto* begin = static_cast<const char*>(written.data());
  spans_.push_back({begin, begin + written.nbytes(), true});
}

bool Footprint::conflicts_with(const Footprint& other) const {
  return std::ranges::any_of(spans_, [&](const Span& a) {
    return std::ranges::any_of(other.spans_, [&](const Span& b) {
      return (a.is_written || b.is_written) && a.begin < b.end && b.begin < a.end;
    });
  });
}

void add_in_flight(const std::shared_ptr<InFlight>& item) {
  const auto lock = lock_in_flight();
  if (const auto batch = open_batches.find(item->position.group); batch != open_batches.end()) {
    item->is_batched = true;
    batch->second.push_back(item);
  }
  in_flight.push_back(item);
}

void set_waiter(Waiter given) { waiter = given; }

bool wait_for(const InFlights& items, std::chrono::milliseconds timeout) {
  for (const auto& item : items) {
    const auto at_the_end = c10::make_scope_exit([&] { settle(*item); });
    try {
      if (!waiter([&] { return item->work->wait(timeout); })) return false;
    } catch (const std::exception&) {
      const auto lock = lock_in_flight();
      raised_errors.try_emplace(item->position.group, std::current_exception());
      throw;
    }
  }
  if (!items.empty()) forget_finished();
  return true;
}

c10d::WorkResult result_of(const std::exception_ptr& error) {
  using enum c10d::WorkResult;
  try {
    if (error) std::rethrow_exception(error);
    return SUCCESS;
  } catch (const std::exception& failure) {
    // Only the words tell, which begin with either case.
    return std::strstr(failure.what(), "imed out") ? TIMEOUT : COMM_ERROR;
  }
}

c10d::WorkResult result_of_group(GroupId group) {
  const InFlights failed = unsettled(
      [&](const InFlight& item) { return item.position.group == group && item.work->exception(); });
  const auto lock = lock_in_flight();
  if (raised_errors.contains(group)) return result_of(raised_errors[group]);
  return result_of(failed.empty() ? nullptr : failed[0]->work->exception());
}

InFlights queued_before(Position position) {
  return unsettled([&](const InFlight& item) {
    // Other transfers have streams of their own. A small send ends before the peer receives it.
    const bool is_queued =
        item.kind == Kind::collective || (item.kind == Kind::receive && item.is_batched);
    return is_queued && item.position.group == position.group &&
           item.position.order < position.order;
  });
}

void wait_for_conflicts(const InFlight& next) {
  // Among transfers, only a send that passes on what is being received must wait. Anything more
  // could keep a rank from posting what its peer is waiting for.
  const bool may_forward = next.kind == Kind::send && !has_open_batch(next.position.group);
  wait_for(unsettled([&](const InFlight& item) {
    return (may_forward || next.kind == Kind::collective || item.kind == Kind::collective) &&
           item.footprint.conflicts_with(next.footprint);
  }));
}

void wait_for_users_of(const c10::Storage& storage) {
  const Footprint footprint(storage);
  wait_for(
      unsettled([&](const InFlight& item) { return item.footprint.conflicts_with(footprint); }));
}

void wait_for_device(c10::DeviceIndex device) {
  wait_for(unsettled([&](const InFlight& item) { return item.device == device; }));
}

void close_group(GroupId group, const std::vector<Kind>& awaited) {
  close_batch(group);
  for (const auto& item :
       unsettled([&](const InFlight& item) { return item.position.group == group; })) {
    settle(*item);
    try {
      if (std::ranges::count(awaited, item->kind)) item->work->wait();
    } catch (const std::exception&) {
      // Programs destroy a group to recover from its errors.
    }
  }
  forget_finished();
  const auto lock = lock_in_flight();
  raised_errors.erase(group);
}

void open_batch(GroupId group) {
  const auto lock = lock_in_flight();
  open_batches.try_emplace(group);
}

bool has_open_batch(GroupId group) {
  const auto lock = lock_in_flight();
  return open_batches.contains(group);
}

InFlights close_batch(GroupId group) {
  const auto lock = lock_in_flight();
  auto batch = open_batches.extract(group);
  return batch ? std::move(batch.mapped()) : InFlights();
}

}  // namespace torch_ampdev::distributed

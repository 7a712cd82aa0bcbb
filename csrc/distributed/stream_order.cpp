#include "distributed/stream_order.h"

#include "distributed/work.h"
#include "runtime/devices.h"
#include "runtime/guard.h"

namespace torch_ampdev::distributed {
namespace {

c10::Stream stream_of_group(GroupId group, c10::Device device) {
  return c10::Stream(c10::Stream::UNSAFE, device, -1 - std::abs(group));
}

void wait_stream(c10::Stream waiter, c10::Stream awaited) {
  runtime::wait_event(*runtime::record_event(awaited), waiter);
}

}  // namespace

void WorkEnd::wait() const {
  for (const auto& event : events) {
    runtime::wait_event(*event, runtime::current_stream(event->stream.device()));
  }
  if (blocks_host) finish();
}

void WorkEnd::finish() const {
  for (const auto& event : events) runtime::note_finished(*event);
}

WorkEnd end_of_group(GroupId group) {
  WorkEnd end;
  for (c10::DeviceIndex index = 0; index < runtime::device_count(); ++index) {
    const c10::Device device = runtime::resolve_device(index);
    end.events.push_back(runtime::record_event(stream_of_group(group, device)));
  }
  return end;
}

bool is_async(const bridge::Arguments& call) {
  const c10::IValue& flag = call.find("async_op");
  return flag.isBool() ? flag.toBool() : !call.op.schema().returns().empty();
}

bridge::Stack submit_collective(bridge::Launch launch, const Request& request) {
  const c10::Stream caller = launch.stream;
  const c10::Stream own = stream_of_group(request.group->getID(), caller.device());
  wait_stream(own, caller);
  // NCCL keeps a group's calls in order, on whichever streams they run.
  const bool is_on_own_stream = is_async({launch.op, launch.arguments});
  is_on_own_stream ? void(launch.stream = own) : wait_stream(caller, own);
  bridge::Stack results = bridge::submit(launch);
  if (!is_on_own_stream) wait_stream(own, caller);

  const WorkEnd end{{runtime::record_event(own)},
                    request.is_barrier() || request.has_gloos_limits()};
  const WorkPtr work = results.empty() ? WorkPtr() : results.back().toCustomClass<c10d::Work>();
  if (work) set_end(*work, end);
  if (!is_on_own_stream && end.blocks_host) end.finish();
  return results;
}

}  // namespace torch_ampdev::distributed

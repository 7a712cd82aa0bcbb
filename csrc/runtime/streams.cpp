#include "runtime/streams.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <thread>
#include <unordered_map>

#include "ampdrv/fork_safe_mutex.h"
#include "ampdrv/settings.h"
#include "runtime/asserts.h"

namespace torch_ampdev::runtime {
namespace {

using StreamClock = std::chrono::steady_clock;

struct ListenerNode {
  StreamListener* listener;
  const ListenerNode* older;
};
std::atomic<const ListenerNode*> newest_listener = nullptr;

template <typename Method, typename... Arguments>
void tell_listeners(Method method, Arguments&... arguments) {
  for (const ListenerNode* node = newest_listener; node; node = node->older) {
    (node->listener->*method)(arguments...);
  }
}

std::atomic<bool> has_slept = false;
// Leaked: ops may run after static destructors.
auto& sleep_ends = *new std::unordered_map<c10::Stream, StreamClock::time_point>;

std::mutex& sleeps_mutex() { return ampdrv::fork_safe_mutex<Event>(); }

// It is in the past if the work is done.
StreamClock::time_point end_of(const Awaited& work) {
  if (work.event) return work.event->time;
  StreamClock::time_point latest;
  if (!has_slept) return latest;
  const std::lock_guard lock(sleeps_mutex());
  for (const auto& [stream, end] : sleep_ends) {
    if (work.stream ? stream == work.stream : stream.device() == work.device) {
      latest = std::max(latest, end);
    }
  }
  return latest;
}

}  // namespace

void add_stream_listener(StreamListener* listener) {
  auto* const node = new ListenerNode{listener, newest_listener};
  while (!newest_listener.compare_exchange_weak(node->older, node)) {
  }
}

c10::Stream stream_from_pool(c10::Device device, int priority) {
  static std::array<std::array<std::atomic<unsigned>, kPriorities>, ampdrv::kMaxDevices> turns;
  note_overlap();
  const int pool = -std::clamp(priority, 1 - kPriorities, 0);
  const unsigned turn = turns[device.index()][pool]++ % kStreamsInPool;
  return c10::Stream(c10::Stream::UNSAFE, device, 1 + pool * kStreamsInPool + turn);
}

int priority_of(c10::StreamId id) {
  const bool is_pooled = id > 0 && id <= kPooledStreams;
  return is_pooled ? -static_cast<int>((id - 1) / kStreamsInPool) : 0;
}

std::shared_ptr<const Event> record_event(c10::Stream stream, bool is_timed) {
  auto event = std::make_shared<Event>(
      Event{stream, is_timed, std::max(StreamClock::now(), end_of(stream))});
  tell_listeners(&StreamListener::on_record, *event);
  return event;
}

void wait_event(const Event& event, c10::Stream waiter) {
  tell_listeners(&StreamListener::on_wait, event, waiter);
  if (!has_slept) return;
  const std::lock_guard lock(sleeps_mutex());
  sleep_ends[waiter] = std::max(sleep_ends[waiter], event.time);
}

// Each way of asking whether work is done would report its failure.
void synchronize(const Awaited& work) {
  tell_listeners(&StreamListener::on_synchronize, work);
  check_for_failed_assert(/*waits=*/true);
  outlast_sleeps(work);
  note_finished(work);
}

bool query(const Awaited& work) {
  tell_listeners(&StreamListener::on_query, work);
  check_for_failed_assert(/*waits=*/true);
  if (end_of(work) > StreamClock::now()) return false;
  note_finished(work);
  return true;
}

double elapsed_milliseconds(const Event& start, const Event& end) {
  tell_listeners(&StreamListener::on_elapsed_time, start, end);
  return std::chrono::duration<double, std::milli>(end.time - start.time).count();
}

void note_finished(const Awaited& work) { tell_listeners(&StreamListener::on_finished, work); }

void note_overlap() {
  static std::atomic<bool> is_noted = false;
  if (is_noted) return;
  // Two threads may both tell, but neither goes on before the listeners have heard.
  tell_listeners(&StreamListener::on_first_overlap);
  is_noted = true;
}

void sleep_on(c10::Stream stream, std::chrono::duration<double> time) {
  constexpr std::chrono::duration<double> kLongest = std::chrono::hours(24);  // No overflow.
  const auto ticks =
      std::chrono::duration_cast<StreamClock::duration>(std::clamp(time, {}, kLongest));
  const std::lock_guard lock(sleeps_mutex());
  sleep_ends[stream] = std::max(sleep_ends[stream], StreamClock::now()) + ticks;
  has_slept = true;
}

void outlast_sleeps(const Awaited& work) { std::this_thread::sleep_until(end_of(work)); }

}  // namespace torch_ampdev::runtime

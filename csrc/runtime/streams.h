// The calls that order streams among themselves and with the host. Ops have ended when they return,
// so only a sleep keeps a stream busy. What else these calls mean is up to their listeners.
#pragma once

#include <c10/core/Stream.h>

#include <chrono>
#include <memory>
#include <optional>
#include <vector>

namespace torch_ampdev::runtime {

class StreamListener;

// A point in a stream's work. Each time that a program records its event, there is a new one.
struct Event {
  c10::Stream stream;
  bool is_timed;
  std::chrono::steady_clock::time_point time;  // When the stream gets there.
  std::vector<std::pair<const StreamListener*, std::shared_ptr<void>>> notes = {};

  // What the listener left in `notes`, or null.
  template <typename Note>
  Note* note_of(const StreamListener* listener) const {
    for (const auto& [owner, note] : notes) {
      if (owner == listener) return static_cast<Note*>(note.get());
    }
    return nullptr;
  }
};

// What the host asks about: a device's work, a stream's, or a stream's up to an event.
struct Awaited {
  Awaited(c10::Device whole) : device(whole) {}
  Awaited(c10::Stream whole) : device(whole.device()), stream(whole) {}
  Awaited(const Event& end) : device(end.stream.device()), stream(end.stream), event(&end) {}

  c10::Device device;
  std::optional<c10::Stream> stream;
  const Event* event = nullptr;
};

// It is called on the caller's thread, under no lock, and after newer listeners. It may refuse a
// call by throwing. An op that makes the host wait says so in its Launch, and not here.
class StreamListener {
 public:
  virtual ~StreamListener() = default;

  virtual void on_record(Event&) {}
  virtual void on_wait(const Event&, c10::Stream /*waiter*/) {}
  // The host is about to wait, or to ask without waiting.
  virtual void on_synchronize(const Awaited&) {}
  virtual void on_query(const Awaited&) {}
  // The host has learnt that the work is done.
  virtual void on_finished(const Awaited&) {}
  // torch has just queried both.
  virtual void on_elapsed_time(const Event& /*start*/, const Event& /*end*/) {}
  // Once: from now on, a device's work may overlap its other work, or the host's use of its memory.
  virtual void on_first_overlap() {}
};

// For good: the listener must never be destroyed.
void add_stream_listener(StreamListener* listener);

// As on CUDA, each priority has a pool of streams, which are handed out in turn.
inline constexpr int kStreamsInPool = 32;
inline constexpr int kPriorities = 4;
inline constexpr int kPooledStreams = kPriorities * kStreamsInPool;
c10::Stream stream_from_pool(c10::Device device, int priority);
int priority_of(c10::StreamId id);

// A process group's own stream has a negative id.
inline bool is_for_collectives(c10::Stream stream) { return stream.id() < 0; }

std::shared_ptr<const Event> record_event(c10::Stream stream, bool is_timed = false);
void wait_event(const Event& event, c10::Stream waiter);
void synchronize(const Awaited& work);
bool query(const Awaited& work);
double elapsed_milliseconds(const Event& start, const Event& end);

// For what tells the host as much as `synchronize` does, but is no call of the program's.
void note_finished(const Awaited& work);
void note_overlap();

// Keeps the stream busy for so much longer, and returns at once.
void sleep_on(c10::Stream stream, std::chrono::duration<double> time);
// Returns when the sleeps in the work have ended.
void outlast_sleeps(const Awaited& work);

}  // namespace torch_ampdev::runtime

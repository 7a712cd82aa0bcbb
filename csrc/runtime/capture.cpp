#include "runtime/capture.h"

#include <algorithm>

#include "ampdrv/fork_safe_mutex.h"
#include "ampdrv/ledger/devices.h"
#include "ampdrv/settings.h"
#include "runtime/allocator_settings.h"
#include "runtime/charges.h"
#include "runtime/devices.h"
#include "runtime/guard.h"
#include "runtime/identity.h"
#include "runtime/streams.h"

namespace torch_ampdev::runtime {
namespace {

struct CaptureError {
  int code;
  const char* text;

  [[noreturn]] void raise(std::string_view advice) const {
    throw c10::AcceleratorError({__func__, __FILE__, __LINE__}, code,
                                c10::str("CUDA error: ", text, "\n", advice));
  }
};

constexpr CaptureError kUnsupported{900, "operation not permitted when stream is capturing"};
constexpr CaptureError kInvalidated{901, "operation failed due to a previous error during capture"};
constexpr CaptureError kUnjoined{904, "capturing stream has unjoined work"};
constexpr CaptureError kImplicit{
    906, "operation would make the legacy stream depend on a capturing blocking stream"};
constexpr CaptureError kCapturedEvent{
    907, "operation not permitted on an event last recorded in a capturing stream"};
constexpr const char* kSeeFirstError = "An earlier error has spoilt the capture. Mend that one.";

std::atomic<int> capture_count = 0;
// Leaked: ops may run after static destructors.
auto& open_captures = *new std::vector<std::shared_ptr<Capture>>;

std::mutex& captures_mutex() { return ampdrv::fork_safe_mutex<Capture>(); }

}  // namespace

class CaptureListener final : public StreamListener {
  struct Note {
    std::shared_ptr<Capture> capture;
    Capture::Progress progress;
  };

  void on_record(Event& event) override {
    const auto capture = Capture::of(event.stream);
    if (!capture) return;
    const std::lock_guard lock(captures_mutex());
    event.notes.emplace_back(
        this, std::make_shared<Note>(Note{capture, capture->streams_[event.stream]}));
  }

  void on_wait(const Event& event, c10::Stream waiter) override {
    const Note* const note = open_note(event);
    if (!note) return;
    Capture& capture = *note->capture;
    if (waiter.id() == 0) {
      capture.invalidate();
      kImplicit.raise(
          "The default stream cannot wait for captured work. If this is a backward pass, delete "
          "the losses of earlier steps before the capture, or run those steps on a side stream.");
    }
    bool has_joined = false;
    {
      const std::lock_guard lock(captures_mutex());
      has_joined = !capture.streams_.contains(waiter);
      Capture::Progress& progress = capture.streams_[waiter];
      for (const auto& [stream, count] : note->progress) {
        progress[stream] = std::max(progress[stream], count);
      }
    }
    if (has_joined && !is_for_collectives(waiter) && waiter.device() == capture.origin_.device()) {
      ampdrv::ledger::Locked(waiter.device_index())
          ->widen_route(capture.pool_, ledger_stream(waiter.id()));
    }
  }

  void on_synchronize(const Awaited& work) override { refuse_if_captured(work, "synchronize"); }
  void on_query(const Awaited& work) override { refuse_if_captured(work, "query"); }
  void on_elapsed_time(const Event& start, const Event& end) override {
    for (const Event* event : {&start, &end}) refuse_if_captured(*event, "elapsed_time");
  }

  const Note* open_note(const Event& event) const {
    const Note* const note = event.note_of<Note>(this);
    if (!note) return nullptr;
    const std::lock_guard lock(captures_mutex());
    return note->capture->streams_.empty() ? nullptr : note;
  }

  void refuse_if_captured(const Awaited& work, const char* call) const {
    if (capture_count == 0) return;
    if (!work.event) {
      const auto capture = work.stream ? Capture::of(*work.stream) : on_device(work.device);
      if (capture) capture->refuse_wait(call);
    } else if (const Note* const note = open_note(*work.event)) {
      note->capture->invalidate();
      kCapturedEvent.raise(c10::str("Captured work has not run. Call ", call, " after a replay."));
    }
  }

  static std::shared_ptr<Capture> on_device(c10::Device device) {
    const std::lock_guard lock(captures_mutex());
    const auto found = std::ranges::find(open_captures, device,
                                         [](const auto& each) { return each->origin_.device(); });
    return found == open_captures.end() ? nullptr : *found;
  }
};

std::shared_ptr<Capture> Capture::begin(c10::Stream origin, c10::MempoolId_t pool) {
  [[maybe_unused]] static const bool listens = (add_stream_listener(new CaptureListener), true);
  read_allocator_settings();
  {
    const ampdrv::ledger::Locked books(origin.device_index());
    books->open_route({pool, std::nullopt, ledger_stream(origin.id())});
    books->use_pool(pool).is_for_graphs = !ampdrv::settings().is_shapes_only;
    books->release_pool(pool);
  }
  auto capture = std::make_shared<Capture>(origin, pool);
  capture->streams_[origin] = {};
  const std::lock_guard lock(captures_mutex());
  open_captures.push_back(capture);
  ++capture_count;
  return capture;
}

void Capture::end() {
  const bool is_joined = [&] {
    const std::lock_guard lock(captures_mutex());
    Progress seen = streams_[origin_];
    return std::ranges::all_of(
        streams_, [&](auto& entry) { return seen[entry.first] == entry.second[entry.first]; });
  }();
  abandon();
  if (is_invalid_) kInvalidated.raise(kSeeFirstError);
  if (!is_joined) {
    kUnjoined.raise(
        "Before the capture ends, its first stream must call wait_stream on each stream that has "
        "branched off it.");
  }
}

void Capture::abandon() {
  {
    const std::lock_guard lock(captures_mutex());
    streams_.clear();
    std::erase_if(open_captures, [&](const auto& each) { return each.get() == this; });
    --capture_count;
  }
  ampdrv::ledger::Locked(origin_.device_index())->close_route(pool_);
}

std::shared_ptr<Capture> Capture::of(c10::Stream stream) {
  if (capture_count == 0) return nullptr;
  const std::lock_guard lock(captures_mutex());
  const auto found = std::ranges::find_if(
      open_captures, [&](const auto& each) { return each->streams_.contains(stream); });
  return found == open_captures.end() ? nullptr : *found;
}

std::shared_ptr<Capture> Capture::of_current_stream(c10::DeviceIndex index) {
  return of(current_stream({identity().device_type, index}));
}

void Capture::add_work(c10::Stream stream) {
  if (is_invalid_) kInvalidated.raise(kSeeFirstError);
  const std::lock_guard lock(captures_mutex());
  ++streams_[stream][stream];
}

void Capture::refuse_wait(std::string_view call) {
  invalidate();
  kUnsupported.raise(c10::str(call, " makes the host wait for work that is only being recorded. ",
                              "Move it out of the capture."));
}

bool is_capturing(c10::Stream stream) { return Capture::of(stream) != nullptr; }

bool is_current_stream_capturing() {
  return capture_count > 0 && Capture::of_current_stream(current_device().index());
}

}  // namespace torch_ampdev::runtime

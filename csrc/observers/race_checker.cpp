#include "observers/race_checker.h"

#include "ampdrv/fork_safe_mutex.h"
#include "ampdrv/ledger/devices.h"
#include "ampdrv/pool.h"
#include "ampdrv/spin_lock.h"
#include "observers/pinned_ops.h"
#include "observers/race_messages.h"
#include "observers/touches.h"
#include "runtime/block_listener.h"
#include "runtime/guard.h"
#include "runtime/hazards.h"

namespace torch_ampdev::observers {
namespace {

// A program with one stream is watched only for so many launches at a time, which costs it next
// to nothing. At its start, so that a small one has lines for the ops before its second stream:
constexpr int64_t kOpeningLaunches = 1000;
// And after a timed event, to see an op that waits for it before elapsed_time:
constexpr int64_t kLaunchesAfterTimer = 16;
constexpr int64_t kAllLaunches = INT64_MAX;

std::atomic<SourceLine (*)()> line_finder{[] { return SourceLine(); }};

SourceLine users_line() { return line_finder.load()(); }

class RaceChecker final : public runtime::StreamListener, public runtime::BlockListener {
 public:
  static RaceChecker& instance() {
    static auto* const checker = new RaceChecker;
    return *checker;
  }

  void watch_for(int64_t launches) {
    if (launches_left_ >= launches) return;
    const std::lock_guard lock(switch_mutex_);
    const bool was_watching = is_watching();
    launches_left_ = std::max(launches_left_.load(), launches);
    if (was_watching) return;
    runtime::block_listener = this;
    for (const auto& write : runtime::recent_writes.stop()) {
      if (write.begin == write.end) continue;
      const Touch touch = touch_of(write);
      adopt(touch.block, touch.device);
      update([&] { return apply({c10::Stream(c10::Stream::DEFAULT, touch.device), {touch}}); });
    }
    bridge::add_interceptor(interceptor_);
  }

  void on_first_overlap() override { watch_for(kAllLaunches); }

  void on_record(runtime::Event& event) override {
    if (event.is_timed) watch_for(kLaunchesAfterTimer);
    if (!is_watching()) return runtime::recent_writes.forget_all();
    const auto note = std::make_shared<EventNote>();
    if (event.is_timed) note->line = users_line();
    event.notes.emplace_back(this, note);
    const auto lock = lock_detector();
    const Lane lane = clocks().lane_of(event.stream);
    note->moment = clocks().advance(lane);
    note->clock = clocks().of(lane);
  }

  // An event with no note was recorded when all earlier work counted as done.
  void on_wait(const runtime::Event& event, c10::Stream waiter) override {
    const EventNote* note = event.note_of<EventNote>(this);
    const auto lock = lock_detector();
    if (note) clocks().wait(clocks().lane_of(waiter), note->clock);
  }

  void on_query(const runtime::Awaited& work) override {
    EventNote* note = work.event ? work.event->note_of<EventNote>(this) : nullptr;
    const auto lock = lock_detector();
    if (note) note->was_open_at_last_query = !clocks().is_finished(note->moment);
  }

  void on_elapsed_time(const runtime::Event& start, const runtime::Event& end) override {
    for (const runtime::Event* event : {&end, &start}) {
      const EventNote* note = event->note_of<EventNote>(this);
      if (!note || !note->was_open_at_last_query) continue;
      return runtime::warn_of_hazard(
          describe_early_timing(event->stream, note->line, users_line()));
    }
  }

  void on_finished(const runtime::Awaited& work) override {
    if (!is_watching()) return runtime::recent_writes.forget_all();
    update([&] { return finish(work); });
  }

  void on_charge(const void* data, c10::Device device, uint64_t address) override {
    const int64_t frees = ampdrv::ledger::Locked(device.index())->usage().calls.device_frees;
    const c10::Stream owner = runtime::current_stream(device);
    update([&] {
      // cudaFree waits for the device, and only after it can addresses pass to another stream.
      const auto earlier = std::exchange(segments_freed_[device.index()], frees);
      const auto race = earlier && earlier != frees ? finish(device) : std::nullopt;
      const auto reuse = detector_.charge(data, owner, address);
      return race ? race : reuse;
    });
  }

  void on_record_stream(const void* data, c10::Device device, c10::Stream stream) override {
    adopt(data, device);
    const auto lock = lock_detector();
    detector_.record_stream(data, stream);
  }

  void on_release(const void* data) override {
    const auto lock = lock_detector();
    detector_.release(data);
    follow_pinned_memory();
  }

 private:
  struct EventNote {
    Moment moment;
    VectorClock clock;
    SourceLine line;
    std::atomic<bool> was_open_at_last_query = false;
  };

  bool is_watching() const { return runtime::block_listener == this; }
  StreamClocks& clocks() { return detector_.clocks(); }
  static std::lock_guard<ampdrv::SpinLock> lock_detector() {
    return std::lock_guard(ampdrv::fork_safe_mutex<RaceDetector, ampdrv::SpinLock>());
  }

  // Runs `change` under the lock, and reports the race that it gives.
  void update(c10::function_ref<std::optional<Race>()> change) {
    std::optional<Race> race;
    {
      const auto lock = lock_detector();
      if (!is_watching()) return;
      race = change();
      follow_pinned_memory();
    }
    if (race) runtime::warn_of_hazard(describe_race(*race));
  }

  void follow_pinned_memory() {
    watch_pinned_ops(detector_.has_busy_pinned_memory() ? &check_pinned_op : nullptr);
  }

  std::optional<Race> finish(const runtime::Awaited& work) {
    if (work.event) {
      const EventNote* note = work.event->note_of<EventNote>(this);
      return note ? detector_.finish(note->clock) : std::nullopt;
    }
    VectorClock done;
    for (Lane lane = 0; lane < clocks().lane_count(); ++lane) {
      const c10::Stream stream = clocks().stream_of(lane);
      if (work.stream ? stream == work.stream : stream.device() == work.device) {
        done.include(clocks().of(lane));
      }
    }
    return detector_.finish(done);
  }

  // A block from before the watch belongs to a default stream. Memory that is not the pool's is
  // left out, since nothing tells when it is freed.
  void adopt(const void* data, c10::Device device) {
    if (const auto lock = lock_detector(); detector_.knows(data)) return;
    if (!ampdrv::pool::is_live(data)) return;
    const std::optional<uint64_t> address = ampdrv::pool::ledger_address(data);
    update([&] {
      detector_.add_uncharged(data);
      return address ? detector_.charge(data, c10::Stream(c10::Stream::DEFAULT, device), *address)
                     : std::nullopt;
    });
  }

  bridge::Stack intercept(const bridge::Launch& launch,
                          c10::function_ref<bridge::Stack()> proceed) {
    bridge::Stack results;
    const Touches touches = run_and_find_touches(launch, users_line(), proceed, results);
    for (const Touch& touch : touches.on_stream) {
      if (!touch.device.is_cpu()) adopt(touch.block, touch.device);
    }
    update([&] { return apply(touches); });
    if (--launches_left_ <= 0) stop_watching();
    return results;
  }

  std::optional<Race> apply(const Touches& touches) {
    std::optional<Race> race = touch_on_host(touches.on_host);
    const Lane lane = clocks().lane_of(touches.stream);
    const Lane peer = touches.peer ? clocks().lane_of(*touches.peer) : lane;
    if (peer != lane) clocks().wait(lane, clocks().of(peer));
    keep_first(race, detector_.launch(lane, touches.on_stream));
    if (peer != lane) clocks().wait(peer, clocks().of(lane));
    if (touches.waits) keep_first(race, finish(touches.stream));
    return race;
  }

  std::optional<Race> touch_on_host(const TouchList& touches) {
    std::optional<Race> race;
    for (const Touch& touch : touches) keep_first(race, detector_.touch_on_host(touch));
    return race;
  }

  static void check_pinned_op(const bridge::Arguments& call, bool is_export) {
    RaceChecker& checker = instance();
    TouchList touches = find_host_touches(call, users_line());
    checker.update([&] {
      if (is_export && !touches.empty()) {
        touches[0].access.op = "numpy() or tolist()";
        checker.detector_.expose(touches[0]);
      }
      return checker.touch_on_host(touches);
    });
  }

  void stop_watching() {
    const std::lock_guard switching(switch_mutex_);
    if (launches_left_ > 0 || !is_watching()) return;
    bridge::remove_interceptor(interceptor_);
    const auto lock = lock_detector();
    runtime::block_listener = nullptr;
    detector_.forget_all();
    segments_freed_ = {};
    if (!ampdrv::settings().is_shapes_only) runtime::recent_writes.start();
    follow_pinned_memory();
  }

  RaceDetector detector_;
  std::array<std::optional<int64_t>, ampdrv::kMaxDevices> segments_freed_;
  std::mutex switch_mutex_;
  std::atomic<int64_t> launches_left_ = 0;
  const std::shared_ptr<const bridge::Interceptor> interceptor_ =
      std::make_shared<bridge::Interceptor>(std::bind_front(&RaceChecker::intercept, this));
};

}  // namespace

void start_race_checker() {
  RaceChecker& checker = RaceChecker::instance();
  runtime::add_stream_listener(&checker);
  // That mode's interceptor is yet to come, and would hide launches from an older one.
  if (!ampdrv::settings().is_shapes_only) checker.watch_for(kOpeningLaunches);
}

void set_line_finder(SourceLine (*find)()) { line_finder = find; }

}  // namespace torch_ampdev::observers

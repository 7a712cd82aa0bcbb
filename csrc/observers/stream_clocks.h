// Vector clocks: what each stream, and the host, is known to come after.
#pragma once

#include <c10/core/Stream.h>

#include <algorithm>
#include <vector>

namespace torch_ampdev::observers {

// A stream's place in every clock.
using Lane = size_t;

// The so manyth piece of a stream's work.
struct Moment {
  Lane lane;
  uint64_t tick;
};

class VectorClock {
 public:
  bool includes(Moment moment) const {
    return moment.lane < ticks_.size() && moment.tick <= ticks_[moment.lane];
  }
  void include(Moment moment) {
    if (moment.lane >= ticks_.size()) ticks_.resize(moment.lane + 1);
    ticks_[moment.lane] = std::max(ticks_[moment.lane], moment.tick);
  }
  void include(const VectorClock& other) {
    for (Lane lane = 0; lane < other.ticks_.size(); ++lane) include({lane, other.ticks_[lane]});
  }

 private:
  std::vector<uint64_t> ticks_;
};

// The host's threads share one clock. They may order themselves in ways that cannot be seen.
class StreamClocks {
 public:
  Lane lane_of(c10::Stream stream) {
    const auto found = std::ranges::find(lanes_, stream, &State::stream);
    if (found != lanes_.end()) return found - lanes_.begin();
    lanes_.push_back({stream});
    return lanes_.size() - 1;
  }
  size_t lane_count() const { return lanes_.size(); }
  c10::Stream stream_of(Lane lane) const { return lanes_[lane].stream; }
  const VectorClock& of(Lane lane) const { return lanes_[lane].clock; }

  // Gives the stream one more piece of work.
  Moment advance(Lane lane) {
    const Moment moment{lane, ++lanes_[lane].tick};
    lanes_[lane].clock.include(moment);
    return moment;
  }
  void wait(Lane waiter, const VectorClock& awaited) { lanes_[waiter].clock.include(awaited); }
  void finish(const VectorClock& awaited) { host_.include(awaited); }

  // Whether the host knows that it is done. It then comes before all that is yet to be launched.
  bool is_finished(Moment moment) const { return host_.includes(moment); }
  bool is_idle(Lane lane) const { return is_finished({lane, lanes_[lane].tick}); }
  // Whether it comes before the lane's next work.
  bool precedes(Moment moment, Lane lane) const {
    return of(lane).includes(moment) || is_finished(moment);
  }

 private:
  struct State {
    c10::Stream stream;
    uint64_t tick = 0;
    VectorClock clock = {};
  };

  std::vector<State> lanes_;
  VectorClock host_;
};

}  // namespace torch_ampdev::observers

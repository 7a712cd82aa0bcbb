#include "observers/accesses.h"

namespace torch_ampdev::observers {
namespace {

// A block forgets its older accesses past this, so a loop over a buffer's rows takes no more
// memory or time as it goes on.
constexpr size_t kMostAccesses = 512;

Race::Side side_of(const Access& access, const StreamClocks& clocks) {
  return {access, clocks.stream_of(access.moment.lane)};
}

// Whether whatever would race with `older` races with `newer` too, which comes after it.
bool supersedes(const Access& newer, const Access& older) {
  return (newer.is_write || !older.is_write) && newer.bytes.covers(older.bytes) &&
         (!newer.is_partial || (older.is_partial && newer.bytes == older.bytes));
}

}  // namespace

bool Access::clashes_with(const Access& other) const {
  if (!(is_write || other.is_write) || (is_partial && other.is_partial)) return false;
  if (is_partial) return other.bytes.covers(bytes);
  return other.is_partial ? bytes.covers(other.bytes) : bytes.overlaps(other.bytes);
}

std::optional<Race> Accesses::add(const Access& access, const StreamClocks& clocks) {
  std::optional<Race> race;
  const auto is_needless = [&](const Access& older) {
    if (clocks.is_finished(older.moment)) return true;
    if (clocks.precedes(older.moment, access.moment.lane)) return supersedes(access, older);
    if (older.clashes_with(access)) race = {side_of(older, clocks), side_of(access, clocks)};
    return false;
  };
  accesses_.erase(std::remove_if(accesses_.begin(), accesses_.end(), is_needless), accesses_.end());
  if (accesses_.size() == kMostAccesses) {
    accesses_.erase(accesses_.begin(), accesses_.begin() + kMostAccesses / 2);
  }
  accesses_.push_back(access);
  return race;
}

std::optional<Race> Accesses::check_host(const Access& access, const StreamClocks& clocks) const {
  for (auto older = accesses_.rbegin(); older != accesses_.rend(); ++older) {
    if (!clocks.is_finished(older->moment) && older->clashes_with(access)) {
      return Race{side_of(*older, clocks), {access, std::nullopt}};
    }
  }
  return std::nullopt;
}

void Accesses::drop_finished(const StreamClocks& clocks) {
  const auto is_finished = [&](const Access& access) { return clocks.is_finished(access.moment); };
  accesses_.erase(std::remove_if(accesses_.begin(), accesses_.end(), is_finished), accesses_.end());
}

void FreedAccesses::add(const Access& access) {
  if (access.moment.lane >= lanes_.size()) lanes_.resize(access.moment.lane + 1);
  auto& stretches = lanes_[access.moment.lane];
  const int64_t begin = access.bytes.begin(), end = access.bytes.end();
  auto next = stretches.upper_bound(begin);
  if (next != stretches.end() && next->second.begin < begin) {
    stretches.emplace_hint(next, begin, next->second);
  }
  while (next != stretches.end() && next->first < end) next = stretches.erase(next);
  if (next != stretches.end() && next->first > end) {
    next->second.begin = std::max(next->second.begin, end);
  }
  stretches.insert_or_assign(next, end, Stretch{begin, access});
}

std::optional<Race> FreedAccesses::check(const Access& write, c10::Stream owner,
                                         const StreamClocks& clocks) {
  for (Lane lane = 0; lane < lanes_.size(); ++lane) {
    if (lane == write.moment.lane) continue;
    for (auto next = lanes_[lane].upper_bound(write.bytes.begin());
         next != lanes_[lane].end() && next->second.begin < write.bytes.end(); ++next) {
      const Access& older = next->second.access;
      if (!clocks.precedes(older.moment, write.moment.lane) && older.clashes_with(write)) {
        const Race race{side_of(older, clocks), side_of(write, clocks), owner};
        lanes_[lane].erase(next);
        return race;
      }
    }
  }
  return std::nullopt;
}

void FreedAccesses::drop_finished(const StreamClocks& clocks) {
  for (Lane lane = 0; lane < lanes_.size(); ++lane) {
    if (clocks.is_idle(lane)) lanes_[lane].clear();
  }
}

}  // namespace torch_ampdev::observers

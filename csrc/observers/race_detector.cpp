#include "observers/race_detector.h"

#include <bit>
#include <cstring>

namespace torch_ampdev::observers {
namespace {

constexpr size_t kWord = sizeof(uint64_t);
// Every upload pays for these, so they are few.
constexpr size_t kSampledWords = 64;
constexpr size_t kMostUploads = 16;

uint64_t digest_of(const void* block, const ByteSet& bytes, size_t step) {
  uint64_t digest = 0;
  for (int64_t at = bytes.begin(); at < bytes.end(); at += step) {
    uint64_t word = 0;
    std::memcpy(&word, static_cast<const char*>(block) + at,
                std::min<size_t>(kWord, bytes.end() - at));
    digest = (std::rotl(digest, 29) ^ word) * 0x9e37'79b9'7f4a'7c15;
  }
  return digest;
}

}  // namespace

std::optional<Race> RaceDetector::charge(const void* data, c10::Stream owner, uint64_t address) {
  Block& block = blocks_[data];
  block.owner = owner;
  block.address = static_cast<int64_t>(address);
  // Some results are charged only after their op.
  std::optional<Race> race;
  for (const Access& access : block.accesses.oldest_first()) {
    keep_first(race, check_reuse(block, access));
  }
  return race;
}

void RaceDetector::record_stream(const void* data, c10::Stream stream) {
  const auto found = blocks_.find(data);
  if (found == blocks_.end()) return;
  auto& borrowers = found->second.borrowers;
  const Lane lane = clocks_.lane_of(stream);
  if (std::ranges::find(borrowers, lane) == borrowers.end()) borrowers.push_back(lane);
}

// A pinned block is not given out again until its copies have ended.
void RaceDetector::release(const void* data) {
  if (!pinned_.empty()) pinned_.erase(data);
  const auto node = blocks_.extract(data);
  if (!node || !node.mapped().owner) return;
  const Block& block = node.mapped();
  const auto& accesses = block.accesses.oldest_first();
  for (const Access& access : accesses) {
    const Moment moment = access.moment;
    const Access& last = accesses.back();
    // A process group keeps its tensors until they are waited for.
    const bool is_protected = runtime::is_for_collectives(clocks_.stream_of(moment.lane)) ||
                              std::ranges::any_of(block.borrowers, [&](Lane borrower) {
                                return clocks_.precedes(moment, borrower);
                              });
    const bool is_hidden =
        &access != &last && last.moment.lane == moment.lane && last.bytes.covers(access.bytes);
    if (is_protected || is_hidden || clocks_.is_finished(moment)) continue;
    Access freed = access;
    freed.bytes.shift(block.address);
    freed_[block.owner->device_index()].add(freed);
  }
}

std::optional<Race> RaceDetector::launch(Lane lane, c10::ArrayRef<Touch> touches) {
  const Moment moment = clocks_.advance(lane);
  std::optional<Race> race;
  for (const Touch& touch : touches) {
    Access access = touch.access;
    access.moment = moment;
    if (touch.device.is_cpu()) {
      keep_first(race, touch_pinned(touch.block, access));
    } else if (const auto found = blocks_.find(touch.block); found != blocks_.end()) {
      keep_first(race, found->second.accesses.add(access, clocks_));
      keep_first(race, check_reuse(found->second, access));
    }
  }
  return race;
}

std::optional<Race> RaceDetector::check_reuse(const Block& block, Access access) {
  if (!access.is_write || !block.owner) return std::nullopt;
  access.bytes.shift(block.address);
  return freed_[block.owner->device_index()].check(access, *block.owner, clocks_);
}

std::optional<Race> RaceDetector::touch_pinned(const void* block, const Access& access) {
  PinnedBlock& pinned = pinned_[block];
  // A download has just changed these bytes, and another upload of them takes over.
  const auto is_replaced = [&](const Upload& upload) {
    return upload.read.bytes.overlaps(access.bytes);
  };
  if (access.is_write) std::erase_if(pinned.uploads, is_replaced);
  std::optional<Race> race = pinned.accesses.add(access, clocks_);
  keep_first(race, find_changed_upload(block, pinned));
  if (access.is_write) return race;
  std::erase_if(pinned.uploads, is_replaced);
  if (pinned.uploads.size() == kMostUploads) pinned.uploads.erase(pinned.uploads.begin());
  const size_t words = (access.bytes.end() - access.bytes.begin()) / kWord;
  const size_t step = (words / kSampledWords + 1) * kWord;
  pinned.uploads.push_back({access, step, digest_of(block, access.bytes, step)});
  return race;
}

std::optional<Race> RaceDetector::touch_on_host(const Touch& touch) {
  const auto found = pinned_.find(touch.block);
  if (found == pinned_.end()) return std::nullopt;
  std::erase_if(found->second.uploads, [&](const Upload& upload) {
    return touch.access.is_write && upload.read.bytes.overlaps(touch.access.bytes);
  });
  return found->second.accesses.check_host(touch.access, clocks_);
}

void RaceDetector::expose(const Touch& touch) {
  const auto found = pinned_.find(touch.block);
  if (found == pinned_.end()) return;
  for (Upload& upload : found->second.uploads) {
    const ByteSet& bytes = upload.read.bytes;
    if (upload.exposed_at.file || !bytes.overlaps(touch.access.bytes) ||
        upload.digest != digest_of(touch.block, bytes, upload.step)) {
      continue;
    }
    upload = {upload.read, kWord, digest_of(touch.block, bytes, kWord), touch.access.line};
  }
}

std::optional<Race> RaceDetector::find_changed_upload(const void* block,
                                                      PinnedBlock& pinned) const {
  std::optional<Race> race;
  std::erase_if(pinned.uploads, [&](const Upload& upload) {
    const Access& read = upload.read;
    if (upload.digest == digest_of(block, read.bytes, upload.step)) return false;
    const Access write{read.bytes, true, false, "an array's assignment", upload.exposed_at};
    race = {{read, clocks_.stream_of(read.moment.lane)}, {write, std::nullopt}};
    return true;
  });
  return race;
}

std::optional<Race> RaceDetector::finish(const VectorClock& work) {
  clocks_.finish(work);
  for (FreedAccesses& freed : freed_) freed.drop_finished(clocks_);
  std::optional<Race> race;
  for (auto next = pinned_.begin(); next != pinned_.end();) {
    auto& [block, pinned] = *next;
    keep_first(race, find_changed_upload(block, pinned));
    std::erase_if(pinned.uploads,
                  [&](const Upload& upload) { return clocks_.is_finished(upload.read.moment); });
    pinned.accesses.drop_finished(clocks_);
    next = pinned.accesses.oldest_first().empty() ? pinned_.erase(next) : std::next(next);
  }
  return race;
}

void RaceDetector::forget_all() {
  for (Lane lane = 0; lane < clocks_.lane_count(); ++lane) clocks_.finish(clocks_.of(lane));
  blocks_.clear();
  pinned_.clear();
  freed_ = {};
}

}  // namespace torch_ampdev::observers

// The race checker's model of a GPU: the order of the streams' work, and the memory that it uses.
#pragma once

#include <array>
#include <unordered_map>

#include "ampdrv/settings.h"
#include "observers/accesses.h"
#include "runtime/streams.h"

namespace torch_ampdev::observers {

// An access to the block that starts at `block`, whose bytes count from there.
struct Touch {
  const void* block;
  c10::Device device;  // The CPU, for pinned memory.
  Access access;
};

// It is not safe across threads, and takes no lock. Each call gives a race that it shows, if any.
class RaceDetector {
 public:
  StreamClocks& clocks() { return clocks_; }

  // A device's block counts only from one of these to its release.
  bool knows(const void* block) const { return blocks_.contains(block); }
  void add_uncharged(const void* block) { blocks_.try_emplace(block); }
  std::optional<Race> charge(const void* block, c10::Stream owner, uint64_t address);
  void record_stream(const void* block, c10::Stream stream);
  void release(const void* block);

  std::optional<Race> launch(Lane lane, c10::ArrayRef<Touch> touches);
  std::optional<Race> touch_on_host(const Touch& touch);
  // The host can now write these pinned bytes with no op, through an array.
  void expose(const Touch& touch);
  bool has_busy_pinned_memory() const { return !pinned_.empty(); }

  // The host has learnt that this work is done.
  std::optional<Race> finish(const VectorClock& work);
  // For when accesses and syncs are no longer seen.
  void forget_all();

 private:
  struct Block {
    Accesses accesses;
    std::optional<c10::Stream> owner;  // It and the address are known once the block is charged.
    int64_t address = 0;
    std::vector<Lane> borrowers;  // By record_stream.
  };
  // If the source of a copy has changed before the host knows of its end, the host has written it.
  struct Upload {
    Access read;
    size_t step;  // Between the words that the digest is of.
    uint64_t digest;
    SourceLine exposed_at = {};
  };
  struct PinnedBlock {
    Accesses accesses;
    std::vector<Upload> uploads;
  };

  std::optional<Race> check_reuse(const Block& block, Access access);
  std::optional<Race> touch_pinned(const void* block, const Access& access);
  std::optional<Race> find_changed_upload(const void* block, PinnedBlock& pinned) const;

  StreamClocks clocks_;
  std::unordered_map<const void*, Block> blocks_;
  std::unordered_map<const void*, PinnedBlock> pinned_;  // Only those with unfinished accesses.
  std::array<FreedAccesses, ampdrv::kMaxDevices> freed_;
};

}  // namespace torch_ampdev::observers

// The accesses to memory that may still be running, and the races among them.
#pragma once

#include <c10/util/SmallVector.h>

#include <map>
#include <optional>

#include "observers/byte_set.h"
#include "observers/stream_clocks.h"

namespace torch_ampdev::observers {

// A line of the user's code. The name lives for ever, and is null if it is not known.
struct SourceLine {
  const char* file = nullptr;
  int number = 0;
};

struct Access {
  ByteSet bytes;
  bool is_write;
  bool is_partial;  // It touches only some of the bytes, which an index picks.
  const char* op;
  SourceLine line;
  Moment moment = {};  // The host's accesses have none.

  // Whether they surely share a byte that one of them writes.
  bool clashes_with(const Access& other) const;
};

struct Race {
  struct Side {
    Side(const Access& access, std::optional<c10::Stream> on)
        : op(access.op), line(access.line), is_write(access.is_write), stream(on) {}

    const char* op;
    SourceLine line;
    bool is_write;
    std::optional<c10::Stream> stream;  // None is the host.
  };
  Side earlier;
  Side later;
  // If the earlier one used a tensor that has been freed: the stream that the memory belongs to.
  std::optional<c10::Stream> reused_from = std::nullopt;
};

inline void keep_first(std::optional<Race>& first, const std::optional<Race>& next) {
  if (!first && next) first = next;
}

// Of one block.
class Accesses {
 public:
  // Adds a stream's access, in the place of those that it makes needless.
  std::optional<Race> add(const Access& access, const StreamClocks& clocks);
  // The host's access has ended when it returns, so there is nothing to keep.
  std::optional<Race> check_host(const Access& access, const StreamClocks& clocks) const;
  void drop_finished(const StreamClocks& clocks);

  const auto& oldest_first() const { return accesses_; }

 private:
  c10::SmallVector<Access, 2> accesses_;
};

// Of one device's freed blocks, at their addresses in the ledger. The caching allocator gives a
// block out again at once, whatever is still to use it.
class FreedAccesses {
 public:
  void add(const Access& access);
  // `write` is to a new tensor, whose memory belongs to the stream `owner`. An access is
  // reported once, since every later tensor at its address would meet it too.
  std::optional<Race> check(const Access& write, c10::Stream owner, const StreamClocks& clocks);
  void drop_finished(const StreamClocks& clocks);

 private:
  struct Stretch {
    int64_t begin;
    Access access;
  };
  // For each lane, its last access to each stretch of addresses, by the stretch's end.
  std::vector<std::map<int64_t, Stretch>> lanes_;
};

}  // namespace torch_ampdev::observers

#include "observers/race_messages.h"

#include <c10/util/StringUtil.h>

#include "runtime/streams.h"

namespace torch_ampdev::observers {
namespace {

std::string stream_name(std::optional<c10::Stream> stream) {
  if (!stream) return "the host";
  const std::string name = runtime::is_for_collectives(*stream) ? "a process group's stream"
                           : stream->id() == 0                  ? "the default stream"
                                                                : c10::str("stream ", stream->id());
  return c10::str(name, " of ", stream->device());
}

std::string at_line(SourceLine line) {
  return line.file ? c10::str(", at ", line.file, ":", line.number)
                   : ", at a line that was not kept";
}

std::string describe_side(const Race::Side& side) {
  return c10::str(side.op, side.is_write ? " writes it on " : " reads it on ",
                  stream_name(side.stream), at_line(side.line));
}

std::string missing_call(const Race& race) {
  const std::optional<c10::Stream>&first = race.earlier.stream, &second = race.later.stream;
  if (runtime::is_for_collectives(*first)) {
    return "Call wait() on the collective's work before the second op.";
  }
  if (!second) {
    return "Call synchronize() on the copy's stream, or on an event recorded after the copy, "
           "before the host uses the memory.";
  }
  if (race.reused_from && race.reused_from != first) {
    return "Call tensor.record_stream(first) before the tensor is freed, where `first` is the "
           "first op's stream.";
  }
  return c10::str("Call second.wait_stream(first) between them, where `first` is the first op's ",
                  "stream and `second` is ",
                  runtime::is_for_collectives(*second) ? "the one that starts the collective."
                                                       : "the other's.");
}

}  // namespace

std::string describe_race(const Race& race) {
  const char* const memory = race.reused_from    ? "memory that was freed and given to a new tensor"
                             : race.later.stream ? "the same memory"
                                                 : "the same pinned memory";
  return c10::str("A race: two ops use ", memory,
                  ", and on a GPU either may run first.\n  first:  ", describe_side(race.earlier),
                  "\n  second: ", describe_side(race.later), "\n", missing_call(race));
}

std::string describe_early_timing(c10::Stream stream, SourceLine recorded, SourceLine timed) {
  return c10::str("A race: on a GPU elapsed_time raises an error if an event is not yet complete.",
                  "\n  first:  the event's record on ", stream_name(stream), at_line(recorded),
                  "\n  second: elapsed_time on the host", at_line(timed),
                  "\nCall synchronize() on the event between them.");
}

}  // namespace torch_ampdev::observers

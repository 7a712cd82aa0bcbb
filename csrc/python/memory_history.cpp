// The ledger's history and snapshots, as tuples that cuda_mode/snapshots.py gives torch's form.
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>

#include "ampdrv/ledger/devices.h"
#include "compat/tracebacks.h"
#include "python/bindings.h"
#include "runtime/charges.h"
#include "runtime/devices.h"

namespace torch_ampdev::python {
namespace {

namespace ledger = ampdrv::ledger;

// Where stacks are kept. Each level includes those before it.
enum StackLevel { kNoStacks, kOnLiveBlocks, kOnAllocations, kOnFrees };

ledger::Frames python_frames() {
  return Py_IsInitialized() ? compat::capture_traceback() : nullptr;
}

void record_history(bool is_on, int stacks, size_t capacity, uint16_t skipped, bool clears) {
  const bool has_stacks = is_on && stacks != kNoStacks;
  runtime::trace_allocations(has_stacks ? &python_frames : nullptr, stacks == kOnFrees);
  for (int index = 0; index < runtime::device_count(); ++index) {
    const ledger::Locked books(index);
    ledger::History& history = books->history();
    history.is_on = is_on;
    history.keeps_frames = stacks >= kOnAllocations;
    history.capacity = std::max<size_t>(capacity, 1);
    history.skipped = skipped;
    if (clears || !is_on) history.events.clear();
  }
}

void set_history_metadata(const std::string& text) {
  const auto metadata = std::make_shared<const std::string>(text);
  for (int index = 0; index < runtime::device_count(); ++index) {
    ledger::Locked(index)->history().metadata = metadata;
  }
}

// Numbers the stacks, so that each is put into words once. No stack has the number -1.
class StackTable {
 public:
  int64_t number(const ledger::Frames& frames) {
    if (!frames) return -1;
    const auto [entry, is_new] = numbers_.try_emplace(frames.get(), stacks_.size());
    if (is_new) stacks_.push_back(frames.get());
    return entry->second;
  }

  // The frames, and each stack's indices into them.
  pybind11::tuple in_words() const {
    const auto stacks = compat::symbolize(stacks_);
    pybind11::list frames;
    for (const auto& frame : stacks.all_frames) {
      frames.append(pybind11::make_tuple(frame.filename, frame.lineno, frame.funcname));
    }
    return pybind11::make_tuple(frames, stacks.tracebacks);
  }

 private:
  std::unordered_map<void*, int64_t> numbers_;
  std::vector<void*> stacks_;
};

pybind11::tuple memory_snapshot(c10::DeviceIndex index, bool with_events) {
  std::deque<ledger::Event> history;
  std::vector<ledger::SegmentView> views;
  {
    const ledger::Locked books(runtime::resolve_device(index).index());
    if (with_events) history = books->history().events;
    views = books->snapshot();
  }
  StackTable stacks;
  pybind11::list segments, events;
  for (const ledger::SegmentView& segment : views) {
    pybind11::list blocks;
    for (const ledger::BlockView& block : segment.blocks) {
      blocks.append(pybind11::make_tuple(block.address, block.size, block.requested,
                                         static_cast<int>(block.state), block.purpose,
                                         stacks.number(block.frames)));
    }
    segments.append(pybind11::make_tuple(segment.stream, segment.pool, segment.is_small,
                                         segment.is_expandable, stacks.number(segment.frames),
                                         blocks));
  }
  for (const ledger::Event& event : history) {
    events.append(pybind11::make_tuple(static_cast<int>(event.action), event.address, event.size,
                                       event.stream, event.pool, event.purpose,
                                       stacks.number(event.frames), event.microseconds,
                                       event.metadata ? *event.metadata : ""));
  }
  return pybind11::make_tuple(segments, events, stacks.in_words());
}

PyObject* log_callback = nullptr;  // Under the GIL.

int64_t call_log_callback() {
  if (!Py_IsInitialized()) return 0;
  const pybind11::gil_scoped_acquire gil;
  const auto callback = pybind11::reinterpret_borrow<pybind11::object>(log_callback);
  return callback.is_none() ? 0 : callback().cast<int64_t>();
}

void set_memory_log(pybind11::object callback) {
  const bool is_on = !callback.is_none();
  const auto previous = pybind11::reinterpret_steal<pybind11::object>(
      std::exchange(log_callback, callback.release().ptr()));
  runtime::set_memory_log(is_on ? &call_log_callback : nullptr);
}

pybind11::list take_memory_log() {
  pybind11::list entries;
  for (const auto& [receipt, label] : runtime::take_memory_log()) {
    entries.append(pybind11::make_tuple(receipt.device, receipt.address, receipt.bytes,
                                        receipt.reserved_bytes, label, receipt.is_workspace,
                                        receipt.is_short));
  }
  return entries;
}

}  // namespace

void bind_memory_history(pybind11::module_& module) {
  module.def("record_history", &record_history);
  module.def("set_history_metadata", &set_history_metadata);
  module.def("memory_snapshot", torch::wrap_pybind_function(memory_snapshot));
  module.def("set_memory_log", &set_memory_log);
  module.def("take_memory_log", &take_memory_log);
}

}  // namespace torch_ampdev::python

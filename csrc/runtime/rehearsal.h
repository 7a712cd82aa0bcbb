// A capture learns an op's errors, and its results' layouts, by running it aside on values that
// mean nothing. Such a run must leave no trace.
#pragma once

#include <ATen/core/Generator.h>

#include <memory>
#include <utility>
#include <vector>

namespace torch_ampdev::runtime {

// A captured op's use of a generator.
struct Draw {
  at::Generator generator;
  at::Generator state;  // It shares the state that the generator had then.
  uint64_t offset_in_graph;
};

// While one lives, this thread's ops give no hazard, fail no assert and are seen by no observer.
// They draw only from generators that a graph has registered, and move only the graph's offsets.
class Rehearsal {
 public:
  Rehearsal() : outer_(std::exchange(current_, this)) {}
  Rehearsal(const Rehearsal&) = delete;
  ~Rehearsal() { current_ = outer_; }

  static Rehearsal* current() { return current_; }

  std::vector<Draw> draws;

 private:
  static inline constinit thread_local Rehearsal* current_ = nullptr;
  Rehearsal* outer_;
};

// A generator's state, as one graph uses it. Each replay moves it on by what the capture drew.
class RegisteredState {
 public:
  explicit RegisteredState(const at::Generator& generator);

  bool is_of(const at::Generator& generator) const;
  void begin_capture();
  void end_capture();
  void begin_replay();
  // A generator for a draw of the running replay.
  at::Generator at_offset(uint64_t offset_in_graph) const;

 private:
  at::Generator state_;
  std::shared_ptr<void> on_device_;  // A GPU keeps the seed and the offset there.
  uint64_t words_ = 0;
  uint64_t first_offset_ = 0;
};

}  // namespace torch_ampdev::runtime

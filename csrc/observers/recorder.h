#pragma once

#include <c10/util/FunctionRef.h>

#include <atomic>
#include <map>
#include <memory>

#include "observers/node_places.h"
#include "observers/sampling.h"

namespace torch_ampdev::observers {

struct Event {
  std::string op;
  bool is_overflow;  // If not, the op gave NaN from inputs that were not finite.
  bool is_backward;
  int32_t site;
  Operand result;
  std::vector<Operand> inputs;
};

// Called on the op's thread, with no lock held. Ops that it runs are not watched, and what it
// throws leaves the op.
class Listener {
 public:
  virtual ~Listener() = default;

  // Not asked for an ordinary backward op. With `in_backward`, a place that has no site means that
  // the op is no part of a recomputed forward pass.
  virtual Place locate(bool in_backward) = 0;
  virtual void report(const Event& event) = 0;
};

struct Statistics {
  int32_t row = 0;
  bool is_gradient = false;
  std::string dtype;
  Counts counts;
  // The largest finite magnitude, from every value. A gradient's is divided by the loss scale.
  double largest = 0;
  // The same of the inputs, for those that were results too large for fp16.
  double largest_input = 0;
};

// What one watch sees of the ops that cross the bridge.
class Recorder {
 public:
  explicit Recorder(std::shared_ptr<Listener> listener) : listener_(std::move(listener)) {}

  void observe(const bridge::Call& call, const bridge::Stack& stack, c10::function_ref<void()> run);

  void set_loss_scale(double scale) { loss_scale_ = scale; }
  // A NaN spreads, so only its first sighting in forward and in backward is reported, until this.
  void expect_new_nan() { has_seen_nan_[0] = has_seen_nan_[1] = false; }

  int64_t op_count() const { return op_count_; }
  std::vector<Statistics> statistics() const;

 private:
  struct Op;

  double largest_input(const bridge::Call& call) const;
  void record(const Op& op, const at::Tensor& tensor, const at::Tensor& packed,
              const ValueRange& range);
  void report(const Op& op, const bridge::Stack& results, const at::Tensor& culprit,
              bool is_overflow);

  const std::shared_ptr<Listener> listener_;
  NodePlaces nodes_;
  std::atomic<int64_t> op_count_ = 0;
  std::atomic<double> loss_scale_ = 1;
  std::atomic<bool> has_seen_nan_[2] = {};

  mutable std::mutex mutex_;
  std::map<std::tuple<int32_t, bool, at::ScalarType>, Statistics> statistics_;
  std::unordered_map<const void*, double> beyond_fp16_;  // The magnitudes, by storage.
};

void start_recording(std::shared_ptr<Recorder> recorder);
void stop_recording(const std::shared_ptr<Recorder>& recorder);

}  // namespace torch_ampdev::observers

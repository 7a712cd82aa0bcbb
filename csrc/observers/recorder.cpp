#include "observers/recorder.h"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>

#include "observers/non_finite.h"

namespace torch_ampdev::observers {
namespace {

using bridge::Call;
using bridge::Stack;

constexpr double kLargestFp16 = 65504;
constexpr size_t kMostLargeResults = 1024;

// Fused attention's mask holds -inf on purpose, and a fully masked row's log-sum-exp follows suit.
Stack without_attention_masks(const Call& call, const std::vector<c10::Argument>& schema,
                              Stack stack) {
  if (call.op.operator_name().name.find("attention") == std::string::npos) return stack;
  for (size_t position = 0; position < stack.size(); ++position) {
    const std::string& name = schema[position].name();
    if (name == "attn_bias" || name == "attn_mask" || name.ends_with("sumexp")) {
      stack[position] = c10::IValue();
    }
  }
  return stack;
}

// A sum with a -inf mask cannot give +inf unless it overflows.
bool overflows_beside_mask(const Call& call, const Inputs& inputs, const ValueRange& result) {
  const std::string_view family = call.family();
  if (!result.has_positive_inf || (family != "add" && family != "addmm" && family != "baddbmm")) {
    return false;
  }
  const std::vector<Operand> operands = inputs.describe({});
  // A matrix's -inf, unlike the addend's, can change sign.
  return std::ranges::none_of(operands, [&](const Operand& input) {
    const bool is_factor = family != "add" && input.name != "self";
    return input.range.has_nan || input.range.has_positive_inf ||
           (is_factor && input.range.has_negative_inf);
  });
}

// A cast to e4m3 clamps, so its result does not show the overflow.
bool overflows_e4m3(const Call& call, const Inputs& inputs, const at::Tensor& result) {
  constexpr double kLastToRoundDown = 464;
  if (result.scalar_type() != at::kFloat8_e4m3fn || call.op.operator_name().name != "aten::copy_") {
    return false;
  }
  const ValueRange source = inputs.describe({}).at(0).range;
  return source.is_finite() && std::max(-source.low, source.high) > kLastToRoundDown;
}

// Which item a result is, of an op that works through lists item by item.
std::optional<size_t> item_of(const Call& call, c10::ArrayRef<c10::IValue> results,
                              const at::Tensor& tensor) {
  for (const auto values : {call.values, results}) {
    for (const c10::IValue& value : values) {
      for (size_t item = 0; value.isTensorList() && item < value.toListRef().size(); ++item) {
        if (value.toListRef()[item].toTensor().is_same(tensor)) return item;
      }
    }
  }
  return std::nullopt;
}

}  // namespace

struct Recorder::Op {
  const Call& call;
  const Inputs& inputs;
  Place place;
  bool is_backward;
  uint64_t number;
  double largest_input;

  float floor(const at::Tensor& result) const {
    return is_backward ? -std::numeric_limits<float>::infinity() : mask_floor(result.scalar_type());
  }
};

void Recorder::observe(const Call& given, const Stack& stack, c10::function_ref<void()> run) {
  // Checkpointing recomputes a forward pass inside backward, with gradients on.
  const bool in_backward = NodePlaces::is_backward_running();
  const bool may_be_forward = !in_backward || c10::GradMode::is_enabled();
  Place place = may_be_forward ? listener_->locate(in_backward) : Place{};
  const bool is_backward = in_backward && place.site < 0;
  if (is_backward) place = nodes_.of_running_node();
  if (may_be_forward) nodes_.claim_new_nodes(place);

  const c10::FunctionSchema& schema = given.op.schema();
  const Stack arguments = without_attention_masks(given, schema.arguments(), given.values.vec());
  Call call = given;
  call.values = arguments;
  NonFiniteCheck check(call);
  const Inputs inputs(call);
  const auto number = static_cast<uint64_t>(op_count_++);
  const Op op{call, inputs, place, is_backward, number, place.row < 0 ? 0 : largest_input(call)};
  run();

  const Stack results = without_attention_masks(call, schema.returns(), stack);
  bool is_finite = true;
  at::Tensor overflowed, with_nan;
  for (const at::Tensor& tensor : check.outputs(results)) {
    const at::Tensor packed = packed_values(tensor);
    if (!packed.defined()) continue;
    const ValueRange range = range_of(packed, op.floor(tensor));
    if (place.row >= 0) record(op, tensor, packed, range);
    is_finite &= range.is_finite();
    if (range.has_nan) with_nan = tensor;
    if (overflows_beside_mask(call, inputs, range) || overflows_e4m3(call, inputs, tensor)) {
      overflowed = tensor;
    }
  }
  if (!is_finite) {
    const std::vector<at::Tensor> found = check.newly_non_finite(results);
    if (!found.empty()) overflowed = found.front();
  }
  if (overflowed.defined()) {
    report(op, results, overflowed, /*is_overflow=*/true);
  } else if (with_nan.defined() && !has_seen_nan_[is_backward].exchange(true)) {
    report(op, results, with_nan, /*is_overflow=*/false);
  }
}

// A module that reads a large value needs the range as much as the one that made it.
double Recorder::largest_input(const Call& call) const {
  const std::lock_guard lock(mutex_);
  double largest = 0;
  for (size_t position = 0; position < call.values.size() && !beyond_fp16_.empty(); ++position) {
    if (!call.reads(position)) continue;
    bridge::for_each_tensor(call.values[position], [&](const at::Tensor& input) {
      const auto found = beyond_fp16_.find(input.has_storage() ? input.storage().data() : nullptr);
      if (found != beyond_fp16_.end()) largest = std::max(largest, found->second);
    });
  }
  return largest;
}

void Recorder::record(const Op& op, const at::Tensor& tensor, const at::Tensor& packed,
                      const ValueRange& range) {
  const double scale = op.is_backward ? loss_scale_.load() : 1;
  const Counts counts =
      sample(op.call, op.inputs, {tensor, packed, op.floor(tensor), scale}, op.number);
  const double largest =
      std::max({-range.low, range.high > op.floor(tensor) ? range.high : 0, 0.0});

  const std::lock_guard lock(mutex_);
  Statistics& statistics = statistics_[{op.place.row, op.is_backward, tensor.scalar_type()}];
  statistics.counts.add(counts);
  statistics.largest = std::max(statistics.largest, largest / scale);
  statistics.largest_input = std::max(statistics.largest_input, op.largest_input);
  if (!tensor.has_storage()) return;
  beyond_fp16_.erase(tensor.storage().data());
  if (op.is_backward || largest <= kLargestFp16) return;
  if (beyond_fp16_.size() == kMostLargeResults) beyond_fp16_.clear();
  beyond_fp16_[tensor.storage().data()] = largest;
}

void Recorder::report(const Op& op, const Stack& results, const at::Tensor& culprit,
                      bool is_overflow) {
  const bool is_itemwise = op.call.effects.is_itemwise();
  listener_->report(
      {op.call.op.operator_name().name, is_overflow, op.is_backward, op.place.site,
       describe("result", culprit),
       op.inputs.describe(is_itemwise ? item_of(op.call, results, culprit) : std::nullopt)});
}

std::vector<Statistics> Recorder::statistics() const {
  const std::lock_guard lock(mutex_);
  std::vector<Statistics> all;
  for (const auto& [key, statistics] : statistics_) {
    Statistics& copy = all.emplace_back(statistics);
    copy.row = std::get<0>(key);
    copy.is_gradient = std::get<1>(key);
    copy.dtype = c10::getDtypeNames(std::get<2>(key)).first;
  }
  return all;
}

}  // namespace torch_ampdev::observers

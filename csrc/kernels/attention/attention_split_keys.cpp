#include "kernels/attention/attention_split_keys.h"

#include <cmath>
#include <limits>
#include <vector>

#include "kernels/address.h"
#include "kernels/attention/attention_block.h"
#include "kernels/scratch.h"
#include "kernels/table.h"
#include "kernels/tasks.h"

namespace torch_ampdev::kernels {
namespace {

constexpr int64_t kMinKeysPerRange = 8 * AttentionBlock::kKeyStep;
constexpr int64_t kWantedDecodingTasks = 32;
constexpr float kLogOfZero = -std::numeric_limits<float>::infinity();

int64_t count_key_ranges(const Attention& problem) {
  return std::min(problem.keys / kMinKeysPerRange,
                  kWantedDecodingTasks / (problem.batch * problem.key_heads));
}

// The results of each range, as [range][batch][head][query].
class RangeResults {
 public:
  RangeResults(const Attention& problem, int64_t ranges)
      : problem_(problem),
        ranges_(ranges),
        queries_(problem.batch * problem.heads * problem.queries),
        outputs_(ranges * queries_ * problem.value_width),
        log_sums_(ranges * queries_),
        remainders_(ranges * queries_) {}

  AttentionResults of_range(int64_t range) {
    const int64_t first = range * queries_, head = problem_.queries * problem_.value_width;
    return {{&outputs_[first * problem_.value_width], Format::fp32, problem_.heads * head, head,
             problem_.value_width, 1},
            {&log_sums_[first], &remainders_[first], problem_.queries},
            kLogOfZero};
  }

  // Fills `merged` with one query's output, and returns its log sum.
  float merge(int64_t query, std::vector<float>& merged) const {
    float largest = kLogOfZero;
    for (int64_t at = query; at < ranges_ * queries_; at += queries_) {
      if (log_sums_[at] > largest || std::isnan(log_sums_[at])) largest = log_sums_[at];
    }
    merged.assign(problem_.value_width, 0);
    if (largest == kLogOfZero) return 0;
    float total = 0;
    for (int64_t at = query; at < ranges_ * queries_; at += queries_) {
      const float weight = std::exp((log_sums_[at] - largest) + remainders_[at]);
      const float* output = &outputs_[at * problem_.value_width];
      for (float& value : merged) value += weight * *output++;
      total += weight;
    }
    for (float& value : merged) value /= total;
    return largest + std::log(total);
  }

 private:
  const Attention& problem_;
  int64_t ranges_;
  int64_t queries_;
  std::vector<float> outputs_;
  std::vector<float> log_sums_;
  std::vector<float> remainders_;
};

Attention with_only_keys(Attention problem, int64_t first, int64_t end) {
  problem.keys = end - first;
  const auto skip = [&](InputHeads& heads, int64_t stride) {
    if (heads.data != nullptr) heads.data = element_at(heads.data, first * stride, heads.format);
  };
  skip(problem.key, problem.key.row_stride);
  skip(problem.value, problem.value.row_stride);
  skip(problem.mask, problem.mask.column_stride);
  return problem;
}

}  // namespace

bool suits_split_keys(const Attention& problem, const AttentionResults& results) {
  return count_key_ranges(problem) > 1 &&
         problem.heads / problem.key_heads * problem.queries <= 2 * AttentionBlock::kRowStep &&
         !problem.is_causal && problem.dropout.stream == DropoutStream::none &&
         results.output.column_stride == 1 && results.log_sums.remainders == nullptr;
}

void attend_with_split_keys(const Attention& problem, const AttentionResults& results) {
  const KernelTable& kernels = active_kernels();
  const int64_t ranges = count_key_ranges(problem), key_heads = problem.batch * problem.key_heads;
  const int64_t rows = problem.heads / problem.key_heads * problem.queries;
  RangeResults parts(problem, ranges);
  run_tasks(key_heads * ranges, threads_for(key_heads * ranges, 1), [&](int64_t task) {
    const int64_t head = task / ranges, range = task % ranges;
    const Attention part =
        with_only_keys(problem, problem.keys * range / ranges, problem.keys * (range + 1) / ranges);
    kernels.attend(part, parts.of_range(range),
                   {head / problem.key_heads, head % problem.key_heads, 0, rows, 0, part.keys},
                   thread_scratch);
  });

  const OutputHeads& output = results.output;
  std::vector<float> merged;
  for (int64_t head = 0; head < problem.batch * problem.heads; ++head) {
    for (int64_t query = 0; query < problem.queries; ++query) {
      const float log_sum = parts.merge(head * problem.queries + query, merged);
      if (results.log_sums.data)
        results.log_sums.data[head * results.log_sums.stride + query] = log_sum;
      const int64_t offset = head / problem.heads * output.batch_stride +
                             head % problem.heads * output.head_stride + query * output.row_stride;
      kernels.cast(merged.data(), Format::fp32, element_at(output.data, offset, output.format),
                   output.format, problem.value_width);
    }
  }
}

}  // namespace torch_ampdev::kernels

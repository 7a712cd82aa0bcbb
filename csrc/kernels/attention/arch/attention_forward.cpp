// Flash attention's forward pass. It goes through the keys once with an online softmax: whenever a
// query's largest score grows, the sums so far are rescaled to it.

#include <cmath>

#include "kernels/attention/arch/attention_dropout.h"
#include "kernels/attention/arch/attention_rows.h"
#include "kernels/random/arch/mask_bytes.h"
#include "kernels/table.h"

namespace torch_ampdev::kernels::AMPDEV_ISA {
namespace {

// Under a causal mask, a tile with fewer rows computes fewer hidden scores.
constexpr int64_t kForwardRows = kRowStep / 2;

bool reads_in_place(const Attention& problem) {
  constexpr int64_t kMaxRows = 3;
  return problem.heads / problem.key_heads * problem.queries <= kMaxRows &&
         problem.key.column_stride == 1 && problem.value.column_stride == 1 &&
         problem.width % kLanes == 0 && problem.value_width % kLanes == 0;
}

// A NaN reaches the output through the total, so it need not survive this.
Floats round_weights(Floats weights, Format format) {
  if (format == Format::fp16) return from_fp16(to_fp16(weights));
  return format == Format::bf16 ? Floats(round_off<16>(Words(weights)) << 16) : weights;
}

class Forward {
 public:
  Forward(const Attention& problem, const AttentionBlock& block, float* (*scratch)(int64_t))
      : problem_(problem),
        block_(block),
        rows_(block.end_row - block.first_row),
        dropout_(problem) {
    place_tiles(scratch, {{&queries_, rows_, problem.width},
                          {&sums_, rows_, problem.value_width},
                          {&largest_, 1, rows_},
                          {&totals_, 1, rows_},
                          {&keys_, problem.width, kKeyStep},
                          {&values_, kKeyStep, problem.value_width},
                          {&scores_, kForwardRows, kKeyStep}});
    for_each_query(problem, block, block.first_row, rows_, [&](int64_t row, Place query) {
      widen_rows(at(problem.query, query), 1, problem.width, problem.scale, queries_.from_row(row));
      largest_.data[row] = kMinusInfinity;
    });
    clear(sums_, rows_);
    clear(totals_, 1);
  }

  void add_keys(KeyRange range) {
    const Place first = {block_.batch, block_.key_head, range.first};
    const InputHeads keys = at(problem_.key, first), values = at(problem_.value, first);
    if (reads_in_place(problem_)) {
      return for_each_query(problem_, block_, 0, rows_, [&](int64_t row, Place query) {
        score_in_place(queries_.row(row), keys, range.count, problem_.width, scores_.data);
        online_softmax(row, query, range, scores_.data);
        weighted_sum_in_place(scores_.data, values, range.count, problem_.value_width,
                              sums_.row(row));
      });
    }
    widen_transposed(keys, range.count, problem_.width, keys_);
    widen_rows(values, range.count, problem_.value_width, 1, values_);
    for (int64_t row = 0; row < rows_; row += kForwardRows) {
      const int64_t rows = std::min(kForwardRows, rows_ - row);
      const int64_t end = end_of_visible(problem_, block_.first_row + row, rows);
      const KeyRange seen = {range.first, std::min(range.count, end - range.first)};
      if (seen.count <= 0) continue;
      multiply({rows, seen.count, problem_.width, queries_.from_row(row), keys_, scores_});
      for_each_query(problem_, block_, block_.first_row + row, rows, [&](int64_t i, Place query) {
        online_softmax(row + i, query, seen, scores_.row(i));
      });
      multiply({rows, problem_.value_width, seen.count, scores_, values_, sums_.from_row(row),
                /*transposes_a=*/false, /*accumulates=*/true});
    }
  }

  void write(const AttentionResults& results) const {
    for_each_query(problem_, block_, block_.first_row, rows_, [&](int64_t row, Place query) {
      const bool is_masked = totals_.data[row] == 0;
      const float total = is_masked ? 1 : totals_.data[row];
      narrow_rows(sums_.from_row(row), 1, problem_.value_width, problem_.dropout.scale / total,
                  at(results.output, query));
      const auto [log_sums, remainders, stride] = results.log_sums;
      if (log_sums == nullptr) return;
      const int64_t index = index_of(problem_, query, stride);
      const float largest = is_masked ? 0 : largest_.data[row];
      const float log_total = std::log(total);
      log_sums[index] = largest + log_total;
      if (remainders != nullptr) remainders[index] = (largest - log_sums[index]) + log_total;
      if (is_masked) log_sums[index] = results.masked_log_sum;
    });
  }

 private:
  // Turns scores into weights that are relative to the row's largest score so far.
  void online_softmax(int64_t row, Place query, KeyRange keys, float* scores) {
    mask_scores(problem_, query, keys, scores);
    const float previous = largest_.data[row];
    Floats largest_in_lane = broadcast(previous);
    for (int64_t i = 0; i < keys.count; i += kLanes) {
      largest_in_lane = maximum(load(scores + i), largest_in_lane);
    }
    const float largest = largest_.data[row] = reduce_max(largest_in_lane);
    const float shift = largest == kMinusInfinity ? 0 : largest;

    const uint8_t* kept = dropout_.drops() ? dropout_.draw(query, keys) : nullptr;
    const Format format = problem_.weights;
    Floats total = {};
    for (int64_t i = 0; i < keys.count; i += kLanes) {
      const Floats weights = exponential(load(scores + i) - shift);
      total += weights;
      const Floats rounded = round_weights(weights, format);
      store(scores + i, kept ? rounded * load_mask_bytes(kept + i) : rounded);
    }
    if (largest != previous && previous != kMinusInfinity) {
      const Floats factor = exponential(broadcast(previous - largest));
      float* sums = sums_.row(row);
      for (int64_t i = 0; i < problem_.value_width; i += kLanes)
        store(sums + i, load(sums + i) * factor);
      totals_.data[row] *= factor[0];
    }
    totals_.data[row] += reduce_sum(total);
  }

  const Attention& problem_;
  const AttentionBlock& block_;
  int64_t rows_;
  DropoutMask dropout_;
  Tile queries_;  // Scaled.
  Tile sums_;     // Of the weighted values.
  Tile largest_;
  Tile totals_;  // Of the weights, before dropout.
  Tile keys_;    // Transposed.
  Tile values_;
  Tile scores_;
};

}  // namespace

void attend(const Attention& problem, const AttentionResults& results, const AttentionBlock& block,
            float* (*scratch)(int64_t)) {
  Forward forward(problem, block, scratch);
  const int64_t end = end_of_visible(problem, block.first_row, block.end_row - block.first_row);
  for (int64_t key = 0; key < end; key += kKeyStep) {
    forward.add_keys({key, std::min(kKeyStep, end - key)});
  }
  forward.write(results);
}

}  // namespace torch_ampdev::kernels::AMPDEV_ISA

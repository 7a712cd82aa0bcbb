// Flash attention's backward pass. It recomputes the softmax's weights, a tile at a time, from the
// scores and the saved log-sum-exp. A name of_x means the gradient of x.

#include "kernels/attention/arch/attention_dropout.h"
#include "kernels/attention/arch/attention_rows.h"
#include "kernels/random/arch/mask_bytes.h"
#include "kernels/table.h"

namespace torch_ampdev::kernels::AMPDEV_ISA {
namespace {

class Backward {
 public:
  Backward(const Attention& problem, const AttentionGradients& gradients, const float* dots,
           const AttentionBlock& block, AttentionSide side, float* (*scratch)(int64_t))
      : problem_(problem),
        gradients_(gradients),
        dots_(dots),
        block_(block),
        held_rows_(side == AttentionSide::keys ? 0 : block.end_row - block.first_row),
        finds_keys_(side != AttentionSide::queries),
        dropout_(problem) {
    place_tiles(scratch, {{&queries_, kRowStep, problem.width},
                          {&of_outputs_, kRowStep, problem.value_width},
                          {&keys_, kKeyStep, problem.width},
                          {&keys_transposed_, problem.width, kKeyStep},
                          {&values_transposed_, problem.value_width, kKeyStep},
                          {&weights_, kRowStep, kKeyStep},
                          {&of_scores_, kRowStep, kKeyStep},
                          {&of_keys_, kKeyStep, problem.width},
                          {&of_values_, kKeyStep, problem.value_width},
                          {&of_queries_, held_rows_, problem.width}});
    clear(of_queries_, held_rows_);
  }

  void add_keys(KeyRange range) {
    const Place first = {block_.batch, block_.key_head, range.first};
    const int64_t width = problem_.width, value_width = problem_.value_width;
    widen_transposed(at(problem_.key, first), range.count, width, keys_transposed_);
    widen_transposed(at(problem_.value, first), range.count, value_width, values_transposed_);
    if (held_rows_ > 0) widen_rows(at(problem_.key, first), range.count, width, 1, keys_);
    clear(of_keys_, range.count);
    clear(of_values_, range.count);
    for (int64_t row = block_.first_row; row < block_.end_row; row += kRowStep) {
      const int64_t rows = std::min(kRowStep, block_.end_row - row);
      const int64_t seen = std::min(range.count, end_of_visible(problem_, row, rows) - range.first);
      if (seen > 0) add_tile(row, rows, {range.first, seen});
    }
    if (!finds_keys_) return;
    narrow_rows(of_keys_, range.count, width, 1, at(gradients_.of_key, first));
    narrow_rows(of_values_, range.count, value_width, 1, at(gradients_.of_value, first));
  }

  void write_query_gradients() const {
    for_each_query(problem_, block_, block_.first_row, held_rows_, [&](int64_t row, Place query) {
      narrow_rows(of_queries_.from_row(row), 1, problem_.width, problem_.scale,
                  at(gradients_.of_query, query));
    });
  }

 private:
  void add_tile(int64_t row, int64_t rows, KeyRange keys) {
    const int64_t width = problem_.width, value_width = problem_.value_width;
    for_each_query(problem_, block_, row, rows, [&](int64_t i, Place query) {
      widen_rows(at(problem_.query, query), 1, width, problem_.scale, queries_.from_row(i));
      widen_rows(at(gradients_.of_output, query), 1, value_width, problem_.dropout.scale,
                 of_outputs_.from_row(i));
    });
    multiply({rows, keys.count, width, queries_, keys_transposed_, weights_});
    multiply({rows, keys.count, value_width, of_outputs_, values_transposed_, of_scores_});
    for_each_query(problem_, block_, row, rows,
                   [&](int64_t i, Place query) { softmax_backward(i, query, keys); });
    if (held_rows_ > 0) {
      multiply({rows, width, keys.count, of_scores_, keys_,
                of_queries_.from_row(row - block_.first_row), /*transposes_a=*/false,
                /*accumulates=*/true});
    }
    if (finds_keys_) {
      multiply({keys.count, width, rows, of_scores_, queries_, of_keys_, /*transposes_a=*/true,
                /*accumulates=*/true});
      multiply({keys.count, value_width, rows, weights_, of_outputs_, of_values_,
                /*transposes_a=*/true, /*accumulates=*/true});
    }
  }

  // Replaces a row's scores by its weights after dropout, and the weights' gradients by the
  // scores'.
  void softmax_backward(int64_t row, Place query, KeyRange keys) {
    float* scores = weights_.row(row);
    float* gradients = of_scores_.row(row);
    mask_scores(problem_, query, keys, scores);
    const auto [log_sums, remainders, stride] = gradients_.log_sums;
    const float log_sum = log_sums[index_of(problem_, query, stride)];
    const float remainder = remainders ? remainders[index_of(problem_, query, stride)] : 0;
    const float dot = dots_[index_of(problem_, query, problem_.queries)];
    const uint8_t* kept = dropout_.drops() ? dropout_.draw(query, keys) : nullptr;
    for (int64_t i = 0; i < keys.count; i += kLanes) {
      // Rounding can put a huge score far above the log sum, so the difference is capped at 0.
      const Floats weights =
          exponential(minimum(Floats{}, (load(scores + i) - log_sum) - remainder));
      const Floats keeps = kept ? load_mask_bytes(kept + i) : broadcast(1);
      store(scores + i, weights * keeps);
      store(gradients + i, weights * (load(gradients + i) * keeps - dot));
    }
    if (finds_keys_ && gradients_.of_mask.data != nullptr) {
      narrow_rows(of_scores_.from_row(row), 1, keys.count, 1,
                  at(gradients_.of_mask, query, keys.first));
    }
  }

  const Attention& problem_;
  const AttentionGradients& gradients_;
  const float* dots_;
  const AttentionBlock& block_;
  int64_t held_rows_;  // The number of queries whose gradients are summed here.
  bool finds_keys_;
  DropoutMask dropout_;
  Tile queries_;     // Scaled.
  Tile of_outputs_;  // Scaled for dropout.
  Tile keys_;
  Tile keys_transposed_;
  Tile values_transposed_;
  Tile weights_;
  Tile of_scores_;
  Tile of_keys_;
  Tile of_values_;
  Tile of_queries_;
};

}  // namespace

void attention_output_dots(const Attention& problem, const AttentionGradients& gradients,
                           const AttentionBlock& block, float* dots) {
  const int64_t rows = block.end_row - block.first_row;
  with_element_type(gradients.output.format, [&]<typename T>() {
    for_each_query(problem, block, block.first_row, rows, [&](int64_t, Place query) {
      const auto read = [&](const InputHeads& heads, int64_t column) {
        return load_up_to(static_cast<const T*>(at(heads, query, column).data),
                          problem.value_width - column, heads.column_stride);
      };
      Floats sum = {};
      for (int64_t i = 0; i < problem.value_width; i += kLanes) {
        sum = multiply_add(read(gradients.output, i), read(gradients.of_output, i), sum);
      }
      dots[index_of(problem, query, problem.queries)] = reduce_sum(sum);
    });
  });
}

void attend_backward(const Attention& problem, const AttentionGradients& gradients,
                     const float* dots, const AttentionBlock& block, AttentionSide side,
                     float* (*scratch)(int64_t)) {
  Backward backward(problem, gradients, dots, block, side, scratch);
  // A key that no query sees still needs its zeros.
  const int64_t end =
      side == AttentionSide::queries
          ? end_of_visible(problem, block.first_row, block.end_row - block.first_row)
          : block.end_key;
  for (int64_t key = block.first_key; key < end; key += kKeyStep) {
    backward.add_keys({key, std::min(kKeyStep, end - key)});
  }
  backward.write_query_gradients();
}

}  // namespace torch_ampdev::kernels::AMPDEV_ISA

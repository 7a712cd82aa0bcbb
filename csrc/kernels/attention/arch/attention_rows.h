#pragma once

// What the forward and the backward pass both do to one query's row of scores.

#include <algorithm>
#include <limits>

#include "kernels/address.h"
#include "kernels/arch/elements.h"
#include "kernels/arch/lane_math.h"
#include "kernels/attention/arch/attention_tiles.h"

namespace torch_ampdev::kernels::AMPDEV_ISA {

inline constexpr int64_t kKeyStep = AttentionBlock::kKeyStep;
inline constexpr int64_t kRowStep = AttentionBlock::kRowStep;
inline constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

// One row of one head's matrix.
struct Place {
  int64_t batch;
  int64_t head;
  int64_t row;
};

template <typename Pointer>
Heads<Pointer> at(Heads<Pointer> heads, Place place, int64_t column = 0) {
  const int64_t index = place.batch * heads.batch_stride + place.head * heads.head_stride +
                        place.row * heads.row_stride + column * heads.column_stride;
  heads.data = element_at(heads.data, index, heads.format);
  return heads;
}

// The position of a query in an array of [batch][head][stride].
inline int64_t index_of(const Attention& problem, Place query, int64_t stride) {
  return (query.batch * problem.heads + query.head) * stride + query.row;
}

// Calls body(i, the query of row first + i) for `count` rows of a block.
template <typename Body>
void for_each_query(const Attention& problem, const AttentionBlock& block, int64_t first,
                    int64_t count, const Body& body) {
  const int64_t first_head = block.key_head * (problem.heads / problem.key_heads);
  Place query = {block.batch, first_head + first / problem.queries, first % problem.queries};
  for (int64_t i = 0; i < count; ++i) {
    body(i, query);
    if (++query.row == problem.queries) query = {query.batch, query.head + 1, 0};
  }
}

// Consecutive keys, kKeyStep at most.
struct KeyRange {
  int64_t first;
  int64_t count;
};

// The end of the keys that any of these rows of a block can see.
inline int64_t end_of_visible(const Attention& problem, int64_t first_row, int64_t rows) {
  if (!problem.is_causal) return problem.keys;
  return std::min({problem.keys, problem.queries, first_row % problem.queries + rows});
}

// Adds the mask, and sets to -inf what causality hides and what fills up the last vector.
inline void mask_scores(const Attention& problem, Place query, KeyRange keys, float* scores) {
  const int64_t visible = problem.is_causal
                              ? std::clamp<int64_t>(query.row + 1 - keys.first, 0, keys.count)
                              : keys.count;
  if (problem.mask.data != nullptr) {
    const InputHeads mask = at(problem.mask, query, keys.first);
    with_element_type(mask.format, [=]<typename T>() {
      for (int64_t i = 0; i < visible; i += kLanes) {
        const T* values = static_cast<const T*>(mask.data) + i * mask.column_stride;
        store(scores + i, load(scores + i) + load_up_to(values, visible - i, mask.column_stride));
      }
    });
  }
  for (int64_t i = visible / kLanes * kLanes; i < keys.count; i += kLanes) {
    store(scores + i, first_lanes_or(load(scores + i), visible - i, kMinusInfinity));
  }
}

}  // namespace torch_ampdev::kernels::AMPDEV_ISA

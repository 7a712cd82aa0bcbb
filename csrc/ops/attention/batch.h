// What all the fused attention ops share: one call's inputs, their checks, and the kernel's launch.
#pragma once

#include "kernels/attention/attention.h"
#include "ops/prelude.h"
#include "runtime/generator.h"

namespace torch_ampdev::ops {

// Which keys a query sees, counted from the one on its diagonal.
struct KeyWindow {
  std::optional<int64_t> before = std::nullopt;
  std::optional<int64_t> after = std::nullopt;
  bool ends_align = false;  // The diagonal runs through the last key, rather than the first.

  static KeyWindow causal_if(bool is_causal) {
    return is_causal ? KeyWindow{.after = 0} : KeyWindow{};
  }
};

// A batch of one can hold many sequences. These say where each begins, and where the last ends.
struct SequenceStarts {
  Tensor of_queries = {};
  Tensor of_keys = {};
  bool has_log_sums_apart = false;  // Each sequence has a batch item of the log sums to itself.
};

struct SavedAttention {
  Tensor output;
  Tensor log_sums;
  runtime::PhiloxState dropout;
};

// Of the query, the key, the value and the mask, which may be undefined.
using AttentionGradients = std::tuple<Tensor, Tensor, Tensor, Tensor>;

// CPU aliases, as (batch, head, position, width). Log sums are (batch, head, position), where
// positions may be padded, or none at all.
struct AttentionBatch {
  Tensor query;
  Tensor key;
  Tensor value;
  Tensor mask;
  double dropout;
  std::optional<double> scale;
  KeyWindow window;
  SequenceStarts starts = {};
  kernels::DropoutStream stream = kernels::DropoutStream::efficient;

  // Call this before anything that reads a shape.
  void check() const;

  at::DimVector shape_with(int64_t columns) const {
    return {query.size(0), query.size(1), query.size(2), columns};
  }

  // Fills the output and the log sums, and gives the generator's state that dropout used.
  runtime::PhiloxState forward(const Call& call, const Tensor& output,
                               const Tensor& log_sums) const;

  // Fills the results. The mask's gradient has a value for every score.
  void backward(const SavedAttention& saved, const Tensor& upstream,
                const AttentionGradients& results) const;

  // The same into new tensors, each laid out as its input is.
  AttentionGradients gradients(const SavedAttention& saved, const Tensor& upstream,
                               bool is_masks_wanted) const;

  // Its dimensions lie in memory in the order of the query's.
  Tensor new_output() const;

  // The state that a forward op returned as two tensors. They are not read without dropout.
  runtime::PhiloxState saved_state(const Tensor& seed, const Tensor& offset) const;
};

inline Tensor as_saved_word(uint64_t word) {
  return at::scalar_tensor(static_cast<int64_t>(word), at::kLong);
}

}  // namespace torch_ampdev::ops

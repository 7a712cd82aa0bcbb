#pragma once

// softmax(scale * query * key' + mask) * value, without ever holding the scores.

#include <cstdint>

#include "kernels/format.h"

namespace torch_ampdev::kernels {

// A matrix for each head of each batch item. Strides count elements, and a stride of 0 broadcasts.
template <typename Pointer>
struct Heads {
  Pointer data = nullptr;
  Format format = Format::fp32;  // Or fp16 or bf16.
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

using InputHeads = Heads<const void*>;
using OutputHeads = Heads<void*>;

// Each of CUDA's kernels draws a mask of its own from the generator's seed and offset.
enum class DropoutStream { none, efficient, flash, cudnn };

struct AttentionDropout {
  DropoutStream stream = DropoutStream::none;
  uint64_t seed = 0;
  uint64_t offset = 0;
  // Efficient attention keeps a weight whose word is at least this. Flash attention keeps one whose
  // byte is at most this, and cuDNN one whose 16 bits are.
  uint32_t threshold = 0;
  float scale = 1;  // For the weights that are kept.
};

// Every size is at least 1, and key_heads divides heads.
struct Attention {
  int64_t batch;
  int64_t heads;
  int64_t key_heads;
  int64_t queries;
  int64_t keys;
  int64_t width;  // Of a query and a key.
  int64_t value_width;
  float scale;
  bool is_causal;  // Query i sees keys 0 to i.
  InputHeads query;
  InputHeads key;
  InputHeads value;
  InputHeads mask = {};  // Optional: queries x keys, added to the scores.
  AttentionDropout dropout = {};
  Format weights = Format::fp32;  // What the forward pass rounds them to, as tensor cores need.
};

// Each query's log-sum-exp over its scores, as [batch][head][stride].
template <typename Pointer>
struct LogSums {
  Pointer data = nullptr;
  // Optional: the rounding error of each. Under a mask of -1e30, the largest score swamps the log
  // of the sum, which then survives only here.
  Pointer remainders = nullptr;
  int64_t stride = 0;
};

struct AttentionResults {
  OutputHeads output;
  LogSums<float*> log_sums = {};  // Optional.
  float masked_log_sum = 0;       // For a query whose scores are all -inf, which gets zeros.
};

// A field of_x is the gradient of x.
struct AttentionGradients {
  InputHeads output;
  LogSums<const float*> log_sums;
  InputHeads of_output;
  OutputHeads of_query;
  OutputHeads of_key;
  OutputHeads of_value;
  OutputHeads of_mask = {};  // Optional. What causality hides may be left unwritten.
};

// Both sum in fp32 and round once, and their bits do not depend on the number of threads. Each
// thread's scratch is bounded.
void attend(const Attention& problem, const AttentionResults& results);
void attend_backward(const Attention& problem, const AttentionGradients& gradients);

}  // namespace torch_ampdev::kernels

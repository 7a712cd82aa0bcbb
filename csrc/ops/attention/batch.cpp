#include "ops/attention/batch.h"

#include <ATen/ExpandUtils.h>

#include <algorithm>
#include <cmath>

#include "kernels/integer.h"
#include "kernels/random/dropout.h"
#include "ops/requirements.h"

namespace torch_ampdev::ops {
namespace {

template <typename Pointer>
kernels::Heads<Pointer> as_heads(Pointer data, const Tensor& tensor) {
  const at::IntArrayRef strides = tensor.strides();
  return {data, *format_of(tensor.scalar_type()), strides[0], strides[1], strides[2], strides[3]};
}

kernels::InputHeads heads_to_read(const Tensor& tensor) {
  return tensor.defined() ? as_heads(tensor.const_data_ptr(), tensor) : kernels::InputHeads{};
}

kernels::OutputHeads heads_to_write(const Tensor& tensor) {
  return tensor.defined() ? as_heads(tensor.mutable_data_ptr(), tensor) : kernels::OutputHeads{};
}

bool has_attention_kernel(const Tensor& tensor) {
  return tensor.scalar_type() == at::kFloat || is_16_bit_float(tensor.scalar_type());
}

// Flash attention and cuDNN start each head's draws this many words after the last head's.
constexpr int64_t kDropoutWordsPerHead = 32;

// How far dropout moves the generator's offset.
uint64_t dropout_words(const AttentionBatch& batch, int64_t sequences, int64_t queries,
                       int64_t keys) {
  const bool is_flash = batch.stream == kernels::DropoutStream::flash;
  return sequences * batch.query.size(1) * (is_flash ? kDropoutWordsPerHead : queries * keys);
}

kernels::AttentionDropout as_dropout(const AttentionBatch& batch, runtime::PhiloxState state) {
  using enum kernels::DropoutStream;
  if (batch.dropout == 0) return {};
  const auto rate = static_cast<float>(batch.dropout);
  const auto threshold = static_cast<uint32_t>(
      batch.stream == flash   ? (1 - rate) * 255.0
      : batch.stream == cudnn ? (1 - batch.dropout) * 65536
                              : kernels::words_below(std::nextafter(rate, 2.F)));
  return {batch.stream, state.seed, state.offset, threshold, rate < 1 ? 1 / (1 - rate) : 0};
}

// The kernel knows one window, the causal one from the first key. Any other becomes a mask.
AttentionBatch with_window_as_mask(AttentionBatch batch) {
  const int64_t queries = batch.query.size(2), keys = batch.key.size(2);
  const auto [before, after, ends_align] = batch.window;
  const int64_t diagonal = ends_align ? keys - queries : 0;
  if (!before && (!after || (after == 0 && diagonal == 0))) return batch;
  const Tensor seen = at::ones({queries, keys}, at::kBool);
  if (after) seen.tril_(diagonal + std::min(*after, queries + keys));
  if (before) seen.triu_(diagonal - std::min(*before, queries + keys));
  batch.mask = at::where(seen, batch.mask.defined() ? batch.mask : at::zeros({}), -INFINITY);
  batch.window = {};
  return batch;
}

kernels::Attention as_problem(const AttentionBatch& batch, runtime::PhiloxState state) {
  const auto& [query, key, value, mask, dropout, scale, window, starts, stream] = batch;
  return {.batch = query.size(0),
          .heads = query.size(1),
          .key_heads = key.size(1),
          .queries = query.size(2),
          .keys = key.size(2),
          .width = query.size(3),
          .value_width = value.size(3),
          .scale = static_cast<float>(scale.value_or(1 / std::sqrt(query.size(3)))),
          .is_causal = window.after.has_value(),
          .query = heads_to_read(query),
          .key = heads_to_read(key),
          .value = heads_to_read(value),
          .mask = heads_to_read(mask.defined() ? mask.expand(batch.shape_with(key.size(2))) : mask),
          .dropout = as_dropout(batch, state),
          // Programs written for "ampdev" may hold the result to the math path's.
          .weights = *format_of(runtime::is_cuda_mode() ? value.scalar_type() : at::kFloat)};
}

// One sequence of a packed batch, with at least one query and one key.
struct PackedSequence {
  int64_t index;
  int64_t first_query;
  int64_t queries;
  int64_t first_key;
  int64_t keys;
  uint64_t first_word;  // Of dropout's, after those of the sequences before.

  Tensor of_queries(const Tensor& packed) const { return packed.narrow(2, first_query, queries); }
  Tensor of_keys(const Tensor& packed) const { return packed.narrow(2, first_key, keys); }

  Tensor of_log_sums(const Tensor& all, const SequenceStarts& starts) const {
    if (all.numel() == 0) return all;
    if (!starts.has_log_sums_apart) return of_queries(all);
    TORCH_CHECK(queries <= all.size(2), "Sequence ", index, " has ", queries,
                " queries, which is more than max_seqlen_q");
    return all.narrow(0, index, 1).narrow(2, 0, queries);
  }

  AttentionBatch of(const AttentionBatch& all) const {
    return {of_queries(all.query),
            of_keys(all.key),
            of_keys(all.value),
            {},
            all.dropout,
            all.scale,
            all.window,
            {},
            all.stream};
  }

  runtime::PhiloxState of(runtime::PhiloxState state) const {
    return {state.seed, state.offset + first_word};
  }
};

// Also gives the number of words that dropout takes for them all.
std::pair<std::vector<PackedSequence>, uint64_t> unpack_sequences(const AttentionBatch& batch) {
  const auto read = [](const Tensor& starts, const Tensor& packed) {
    const std::vector values = integers_of(starts);
    TORCH_CHECK(
        std::ranges::is_sorted(values) && values.front() >= 0 && values.back() <= packed.size(2),
        "The offsets of packed sequences must rise from 0 to at most ", packed.size(2),
        ", but are ", at::IntArrayRef(values));
    return values;
  };
  const std::vector queries = read(batch.starts.of_queries, batch.query);
  const std::vector keys = read(batch.starts.of_keys, batch.key);
  std::vector<PackedSequence> sequences;
  const int64_t count = std::ssize(queries) - 1;
  const bool is_efficient = batch.stream == kernels::DropoutStream::efficient;
  uint64_t words = 0;
  int64_t most_queries = 0, most_keys = 0;
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t first_word =
        is_efficient ? words : i * batch.query.size(1) * kDropoutWordsPerHead;
    const PackedSequence next{
        i, queries[i], queries[i + 1] - queries[i], keys[i], keys[i + 1] - keys[i], first_word};
    if (next.queries == 0 || next.keys == 0) continue;
    sequences.push_back(next);
    words += kernels::round_up(dropout_words(batch, 1, next.queries, next.keys), 4);
    most_queries = std::max(most_queries, next.queries);
    most_keys = std::max(most_keys, next.keys);
  }
  return {sequences, is_efficient ? words : dropout_words(batch, count, most_queries, most_keys)};
}

void attend_unpacked(const AttentionBatch& given, runtime::PhiloxState state, const Tensor& output,
                     const Tensor& log_sums) {
  const AttentionBatch batch = with_window_as_mask(given);
  const Tensor sums = log_sums.contiguous();
  kernels::attend(
      as_problem(batch, state),
      {heads_to_write(output),
       {sums.numel() > 0 ? sums.mutable_data_ptr<float>() : nullptr, nullptr, sums.size(2)}});
  if (!sums.is_same(log_sums)) log_sums.copy_(sums);
}

// Log sums are not saved if only the mask needs a gradient. And those of rows that a large finite
// number masks are too coarse to give the weights back.
bool are_usable(const Tensor& log_sums, const Tensor& query) {
  if (log_sums.scalar_type() != at::kFloat || log_sums.dim() != 3 ||
      log_sums.sizes().slice(0, 2) != query.sizes().slice(0, 2) ||
      log_sums.size(2) < query.size(2)) {
    return false;
  }
  for (int64_t head = 0; head < query.size(0) * query.size(1); ++head) {
    const std::span values(log_sums.const_data_ptr<float>() + head * log_sums.size(2),
                           query.size(2));
    if (std::ranges::any_of(values, [](float x) { return std::abs(x) > 0x1p14F; })) return false;
  }
  return true;
}

void differentiate_unpacked(const AttentionBatch& given, const SavedAttention& saved,
                            const Tensor& upstream, const AttentionGradients& results) {
  const AttentionBatch batch = with_window_as_mask(given);
  const kernels::Attention problem = as_problem(batch, saved.dropout);
  Tensor log_sums = saved.log_sums.contiguous(), remainders;
  if (!are_usable(log_sums, batch.query)) {
    log_sums = at::empty({problem.batch, problem.heads, problem.queries}, at::kFloat);
    remainders = at::empty_like(log_sums);
    const Tensor unused = at::empty_like(saved.output);
    kernels::attend(problem, {heads_to_write(unused),
                              {log_sums.mutable_data_ptr<float>(),
                               remainders.mutable_data_ptr<float>(), problem.queries}});
  }
  const auto& [of_query, of_key, of_value, of_mask] = results;
  if (of_mask.defined() && problem.is_causal) of_mask.zero_();
  // The gradient of a sum arrives expanded, and is read once for every step of keys.
  const Tensor of_output = upstream.stride(3) == 1 ? upstream : upstream.contiguous();
  kernels::attend_backward(
      problem, {.output = heads_to_read(saved.output),
                .log_sums = {log_sums.const_data_ptr<float>(),
                             remainders.defined() ? remainders.const_data_ptr<float>() : nullptr,
                             log_sums.size(2)},
                .of_output = heads_to_read(of_output),
                .of_query = heads_to_write(of_query),
                .of_key = heads_to_write(of_key),
                .of_value = heads_to_write(of_value),
                .of_mask = heads_to_write(of_mask)});
}

}  // namespace

void AttentionBatch::check() const {
  for (const Tensor* tensor : {&query, &key, &value}) {
    TORCH_CHECK(tensor->dim() == 4 && tensor->numel() > 0 && has_attention_kernel(*tensor) &&
                    tensor->dtype() == query.dtype(),
                "Fused attention takes a query, key and value that have 4 dimensions, are not ",
                "empty, and are all fp32, fp16 or bf16, but got ", tensor->dtype(), " of shape ",
                tensor->sizes(), ". Call scaled_dot_product_attention, which takes the rest.");
  }
  TORCH_CHECK(key.sizes().slice(0, 3) == value.sizes().slice(0, 3) &&
                  query.size(0) == key.size(0) && query.size(1) % key.size(1) == 0 &&
                  query.size(3) == key.size(3),
              "The shapes of query ", query.sizes(), ", key ", key.sizes(), " and value ",
              value.sizes(), " do not go together in fused attention");
  TORCH_CHECK(!mask.defined() || (has_attention_kernel(mask) &&
                                  at::is_expandable_to(mask.sizes(), shape_with(key.size(2)))),
              "The attention bias must be fp32, fp16 or bf16 and broadcast to ",
              at::IntArrayRef(shape_with(key.size(2))), ", but is ", mask.dtype(), " of shape ",
              mask.sizes());
  TORCH_CHECK(dropout >= 0 && dropout <= 1,
              "dropout probability has to be between 0 and 1, but got ", dropout);
  if (!starts.of_queries.defined()) return;
  TORCH_CHECK(starts.of_keys.defined() && starts.of_queries.dim() == 1 &&
                  starts.of_queries.numel() > 1 &&
                  starts.of_queries.sizes() == starts.of_keys.sizes() && query.size(0) == 1,
              "Packed attention needs a batch of one, and as many offsets for keys as for queries");
  TORCH_CHECK_NOT_IMPLEMENTED(!mask.defined(), "torch_ampdev has no bias for packed sequences. ",
                              "Call scaled_dot_product_attention with a mask.");
}

runtime::PhiloxState AttentionBatch::forward(const Call& call, const Tensor& output,
                                             const Tensor& log_sums) const {
  const auto reserve = [&](uint64_t words) {
    return dropout > 0
               ? runtime::reserve_words(runtime::default_generator(call.device.index()), words)
               : runtime::PhiloxState{};
  };
  if (log_sums.numel() > 0) log_sums.zero_();
  if (!starts.of_queries.defined()) {
    const runtime::PhiloxState state =
        reserve(dropout_words(*this, query.size(0), query.size(2), key.size(2)));
    attend_unpacked(*this, state, output, log_sums);
    return state;
  }
  const auto [sequences, words] = unpack_sequences(*this);
  const runtime::PhiloxState state = reserve(words);
  output.zero_();
  for (const PackedSequence& sequence : sequences) {
    attend_unpacked(sequence.of(*this), sequence.of(state), sequence.of_queries(output),
                    sequence.of_log_sums(log_sums, starts));
  }
  return state;
}

void AttentionBatch::backward(const SavedAttention& saved, const Tensor& upstream,
                              const AttentionGradients& results) const {
  const at::DimVector shape = shape_with(value.size(3));
  for (const Tensor* tensor : {&saved.output, &upstream}) {
    TORCH_CHECK(tensor->sizes().equals(shape) && tensor->dtype() == query.dtype(),
                "Attention's output and its gradient must be ", query.dtype(), " of shape ",
                at::IntArrayRef(shape), ", but got ", tensor->dtype(), " of shape ",
                tensor->sizes());
  }
  if (!starts.of_queries.defined()) return differentiate_unpacked(*this, saved, upstream, results);
  const auto& [of_query, of_key, of_value, of_mask] = results;
  for (const Tensor& result : {of_query, of_key, of_value}) result.zero_();
  for (const PackedSequence& sequence : unpack_sequences(*this).first) {
    differentiate_unpacked(
        sequence.of(*this),
        {sequence.of_queries(saved.output), sequence.of_log_sums(saved.log_sums, starts),
         sequence.of(saved.dropout)},
        sequence.of_queries(upstream),
        {sequence.of_queries(of_query), sequence.of_keys(of_key), sequence.of_keys(of_value), {}});
  }
}

AttentionGradients AttentionBatch::gradients(const SavedAttention& saved, const Tensor& upstream,
                                             bool is_masks_wanted) const {
  AttentionGradients results{at::empty_like(query), at::empty_like(key), at::empty_like(value), {}};
  Tensor& of_mask = std::get<3>(results);
  if (mask.defined() && is_masks_wanted) of_mask = at::empty(shape_with(key.size(2)), at::kFloat);
  backward(saved, upstream, results);
  if (of_mask.defined()) of_mask = at::empty_like(mask).copy_(of_mask.sum_to_size(mask.sizes()));
  return results;
}

Tensor AttentionBatch::new_output() const {
  if (query.size(3) == value.size(3)) return at::empty_like(query);
  std::array<int64_t, 4> order = {0, 1, 2, 3};
  std::ranges::stable_sort(order, std::greater(), [&](int64_t dim) { return query.stride(dim); });
  return at::empty_permuted(shape_with(value.size(3)), order, query.options());
}

runtime::PhiloxState AttentionBatch::saved_state(const Tensor& seed, const Tensor& offset) const {
  if (dropout == 0) return {};
  return {static_cast<uint64_t>(seed.item<int64_t>()),
          static_cast<uint64_t>(offset.item<int64_t>())};
}

}  // namespace torch_ampdev::ops

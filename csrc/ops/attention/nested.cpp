// Fused attention over strided nested tensors of shape (batch, head, ragged position, width). As on
// a GPU, the sequences are packed end to end and attended to in one launch.
#include "ops/prelude.h"

namespace torch_ampdev::ops {
namespace {

// A nested tensor as (position, head, width), with a batch or heads of size 1 broadcast.
struct PackedNested {
  PackedNested(const Tensor& nested, int64_t batch, int64_t heads) {
    std::vector<Tensor> sequences = nested.unbind();
    sequences.resize(batch, Tensor(sequences.at(0)));
    std::vector<int> offsets = {0};
    for (Tensor& sequence : sequences) {
      sequence = sequence.expand({heads, -1, -1}).transpose(0, 1);
      lengths.push_back(sequence.size(0));
      offsets.push_back(offsets.back() + static_cast<int>(sequence.size(0)));
    }
    values = at::cat(sequences);
    starts = at::tensor(offsets, at::kInt).to(nested.device(), at::kInt, /*non_blocking=*/true);
  }

  int64_t longest() const { return std::ranges::max(lengths); }

  Tensor nest(const Tensor& packed) const {
    return at::_nested_tensor_from_tensor_list(packed.split_with_sizes(lengths)).transpose(1, 2);
  }

  std::vector<int64_t> lengths;
  Tensor values;
  Tensor starts;
};

// Under "ampdev" the overrideable op stands for flash attention.
struct NestedAttention {
  explicit NestedAttention(const Arguments& call)
      : batch(largest(call, 0)),
        heads(largest(call, 1)),
        query(pack(call["query"])),
        key(pack(call["key"])),
        value(pack(call["value"])),
        dropout(call["dropout_p"].toDouble()),
        is_efficient(call.family().starts_with("_scaled_dot_product_efficient")),
        is_causal(call["is_causal"].toBool()),
        scale(call["scale"].toOptional<double>()) {
    TORCH_CHECK(!call.tensor("attn_bias").defined(), "Nested tensors take no attention mask");
    TORCH_CHECK(key.lengths == value.lengths, "Keys of lengths ", at::IntArrayRef(key.lengths),
                " cannot have values of lengths ", at::IntArrayRef(value.lengths));
  }

  static int64_t largest(const Arguments& call, int64_t dim) {
    return std::max({call.tensor("query").size(dim), call.tensor("key").size(dim),
                     call.tensor("value").size(dim)});
  }

  PackedNested pack(const IValue& nested) const { return {nested.toTensor(), batch, heads}; }

  const int64_t batch, heads;
  const PackedNested query, key, value;
  const double dropout;
  const bool is_efficient;
  const bool is_causal;
  const std::optional<double> scale;
};

Stack attend_nested(const Arguments& call, const Tensor& given_query) {
  const auto [batch, heads, query, key, value, dropout, is_efficient, is_causal, scale] =
      NestedAttention(call);
  Tensor packed, log_sums, seed, offset;
  if (is_efficient) {
    std::tie(packed, log_sums, seed, offset, std::ignore, std::ignore) =
        at::_efficient_attention_forward(query.values.unsqueeze(0), key.values.unsqueeze(0),
                                         value.values.unsqueeze(0), std::nullopt, query.starts,
                                         key.starts, query.longest(), key.longest(), dropout,
                                         /*custom_mask_type=*/is_causal,
                                         /*compute_log_sumexp=*/true, scale);
    packed = packed.squeeze(0);
  } else {
    std::tie(packed, log_sums, seed, offset, std::ignore) = at::_flash_attention_forward(
        query.values, key.values, value.values, query.starts, key.starts, query.longest(),
        key.longest(), dropout, is_causal, /*return_debug_mask=*/false, scale);
  }
  Tensor output = query.nest(packed);
  // Programs written for "ampdev" had the math path's contiguous result for contiguous inputs.
  if (!runtime::is_cuda_mode() && given_query.is_contiguous()) output = output.contiguous();
  if (is_efficient) return {output, log_sums, seed, offset};
  return {output,        log_sums, Tensor(), Tensor(), query.longest(),
          key.longest(), seed,     offset,   Tensor()};
}

// Only flash attention trains on these tensors.
Stack attend_nested_backward(const Arguments& call, const IValue& upstream) {
  const NestedAttention attention(call);
  const auto& [batch, heads, query, key, value, dropout, is_efficient, is_causal, scale] =
      attention;
  const auto [of_query, of_key, of_value] = at::_flash_attention_backward(
      attention.pack(upstream).values, query.values, key.values, value.values,
      attention.pack(call["out"]).values, call.tensor("logsumexp"), query.starts, key.starts,
      query.longest(), key.longest(), dropout, is_causal, call.tensor("philox_seed"),
      call.tensor("philox_offset"), scale);
  Stack results{query.nest(of_query), key.nest(of_key), value.nest(of_value), Tensor()};
  results.resize(call.op.schema().returns().size());
  return results;
}

}  // namespace

AMPDEV_DEVICE_OPS(table) {
  const std::vector nested = {runtime::identity().nested_key};
  table.add(cuda_only, {"_scaled_dot_product_efficient_attention"}, attend_nested, nested);
  for (const std::string name : {"_scaled_dot_product_flash_attention",
                                 "_scaled_dot_product_fused_attention_overrideable"}) {
    table.add(cuda_only, {name}, attend_nested, nested);
    table.add(cuda_only, {name + "_backward"}, attend_nested_backward, nested);
  }
}

}  // namespace torch_ampdev::ops

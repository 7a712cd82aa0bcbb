// The fast path of MultiheadAttention and the transformer encoder. torch leaves it under CUDA's
// autocast, but does not ask about any other device's. So under ours, its ops do what the ordinary
// path does, and each step inside them is autocast in turn.

#include <cmath>

#include "ops/attention/backends.h"
#include "ops/prelude.h"

namespace torch_ampdev::ops {
namespace {

constexpr int64_t kPaddingMaskType = 1;

// CUDA runs plain self-attention on a fused kernel, whose scores are fp32. All else takes the CPU's
// steps, which round the scores to the input's dtype and so can overflow.
std::optional<std::tuple<Tensor, Tensor>> attend_to_self(
    const Tensor& query, const Tensor& key, const Tensor& value, int64_t width, int64_t heads,
    const Tensor& in_weight, const Tensor& in_bias, const Tensor& out_weight,
    const Tensor& out_bias, const Tensor& mask, bool need_weights) {
  TORCH_CHECK(heads > 0, "num_heads must be greater than 0, but is ", heads);
  if (!query.is_same(key) || !key.is_same(value) || mask.defined() || need_weights ||
      width % (8 * heads) != 0 || query.dim() != 3 || query.size(2) != width ||
      query.numel() == 0 || in_weight.sizes() != at::IntArrayRef{3 * width, width} ||
      in_bias.sizes() != at::IntArrayRef{3 * width}) {
    return kLeaveToAten;
  }
  if (query.is_nested() && query._nested_tensor_size().select(1, 0).min().item<int64_t>() <= 1) {
    return kLeaveToAten;
  }
  const int64_t batch = query.size(0);
  const auto split_heads = [&](const Tensor& x) {
    return x.reshape({batch, -1, heads, width / heads}).transpose(1, 2);
  };
  if (!does_fast_path_fuse(split_heads(query))) return kLeaveToAten;
  const std::vector<Tensor> parts = at::linear(query, in_weight, in_bias).chunk(3, -1);
  const Tensor mixed = at::scaled_dot_product_attention(
      split_heads(parts[0]), split_heads(parts[1]), split_heads(parts[2]));
  return std::tuple(
      at::linear(mixed.transpose(1, 2).reshape({batch, -1, width}), out_weight, out_bias),
      Tensor());
}

// A mask to add to scores of shape (batch, head, query, key).
std::optional<Tensor> additive_mask(const std::optional<Tensor>& mask, std::optional<int64_t> type,
                                    const Tensor& query) {
  if (!mask || !mask->defined()) return std::nullopt;
  const Tensor shaped = type == kPaddingMaskType ? mask->unsqueeze(1).unsqueeze(1) : *mask;
  if (shaped.is_floating_point()) return shaped;
  return at::zeros_like(shaped, query.options()).masked_fill_(shaped, -INFINITY);
}

std::tuple<Tensor, Tensor> attend_unfused(const Tensor& query, const Tensor& key,
                                          const Tensor& value, int64_t width, int64_t heads,
                                          const Tensor& in_weight, const Tensor& in_bias,
                                          const Tensor& out_weight, const Tensor& out_bias,
                                          const std::optional<Tensor>& mask, bool need_weights,
                                          bool average_weights, std::optional<int64_t> mask_type) {
  TORCH_CHECK(!query.is_nested(),
              "MultiheadAttention does not support NestedTensor outside of its fast path. The fast "
              "path was not hit because autocast is enabled");
  const auto project = [&](const Tensor& input, int64_t part) {
    return at::linear(input, in_weight.narrow(0, part * width, width),
                      in_bias.narrow(0, part * width, width))
        .unflatten(-1, {heads, width / heads})
        .transpose(1, 2);
  };
  const Tensor q = project(query, 0), k = project(key, 1), v = project(value, 2);
  const auto bias = additive_mask(mask, mask_type, query);
  Tensor mixed, weights;
  if (need_weights) {
    Tensor scores = at::matmul(q * std::sqrt(1.0 / q.size(-1)), k.transpose(-2, -1));
    if (bias) scores = scores + bias->to(scores.scalar_type());
    weights = scores.softmax(-1);
    mixed = at::matmul(weights, v);
    if (average_weights) weights = weights.mean(1);
  } else {
    mixed = at::scaled_dot_product_attention(q, k, v, bias);
  }
  return {at::linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias), weights};
}

Tensor encode_unfused(const Tensor& source, int64_t width, int64_t heads, const Tensor& in_weight,
                      const Tensor& in_bias, const Tensor& out_weight, const Tensor& out_bias,
                      bool use_gelu, bool norm_first, double eps, const Tensor& norm1_weight,
                      const Tensor& norm1_bias, const Tensor& norm2_weight,
                      const Tensor& norm2_bias, const Tensor& up_weight, const Tensor& up_bias,
                      const Tensor& down_weight, const Tensor& down_bias,
                      const std::optional<Tensor>& mask, std::optional<int64_t> mask_type) {
  const auto attend = [&](const Tensor& x) {
    return std::get<0>(attend_unfused(x, x, x, width, heads, in_weight, in_bias, out_weight,
                                      out_bias, mask, false, false, mask_type));
  };
  const auto feed_forward = [&](const Tensor& x) {
    const Tensor hidden = at::linear(x, up_weight, up_bias);
    return at::linear(use_gelu ? at::gelu(hidden) : at::relu(hidden), down_weight, down_bias);
  };
  const auto block = [&](const Tensor& x, auto body, const Tensor& weight, const Tensor& bias) {
    const auto norm = [&](const Tensor& y) {
      return at::layer_norm(y, {width}, weight, bias, eps);
    };
    return norm_first ? x + body(norm(x)) : norm(x + body(x));
  };
  const auto encode = [&](const Tensor& x) {
    return block(block(x, attend, norm1_weight, norm1_bias), feed_forward, norm2_weight,
                 norm2_bias);
  };
  if (!source.is_nested()) return encode(source);
  // An encoder with mask_check=False nests its batch without asking.
  std::vector<Tensor> sequences = source.unbind();
  for (Tensor& sequence : sequences) sequence = encode(sequence.unsqueeze(0)).squeeze(0);
  return at::_nested_tensor_from_tensor_list(sequences);
}

// The encoder asks this before it nests a padded batch.
bool never_nest(const Tensor&, const Tensor&) { return false; }

}  // namespace

AMPDEV_DEVICE_OPS(table) {
  table.add(cuda_rule, {"_native_multi_head_attention"}, attend_to_self,
            {runtime::identity().dense_key, runtime::identity().nested_key});
  table.add(structure, {"_transformer_encoder_layer_fwd"}, leave_to_aten);
  const std::vector autocast = {runtime::identity().autocast_key};
  table.add(cuda_rule, {"_native_multi_head_attention"}, TORCH_FN(attend_unfused), autocast);
  table.add(cuda_rule, {"_transformer_encoder_layer_fwd"}, TORCH_FN(encode_unfused), autocast);
  table.add(cuda_rule, {"_nested_tensor_from_mask_left_aligned"}, TORCH_FN(never_nest), autocast);
}

}  // namespace torch_ampdev::ops

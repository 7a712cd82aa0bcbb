// Two ops behind scaled_dot_product_attention, with the layouts that their meta functions give. One
// is CUDA's memory-efficient op. The other, which torch leaves to plugins, refuses least.
#include "compat/attention.h"
#include "kernels/integer.h"
#include "ops/attention/batch.h"
#include "runtime/hazards.h"

namespace torch_ampdev::ops {
namespace {

void check_for_efficient_op(const AttentionBatch& batch) {
  batch.check();
  TORCH_CHECK(compat::kEfficientAttentionTakesGroups || batch.query.size(1) == batch.key.size(1),
              "Memory-efficient attention needs as many key heads as query heads");
  TORCH_CHECK(!batch.mask.defined() || batch.mask.dtype() == batch.query.dtype(),
              "invalid dtype for bias - should match query's dtype");
}

Tensor empty_with_heads_inside(at::IntArrayRef shape, const Tensor& like) {
  const int64_t row = shape[1] * shape[3];
  return at::empty_strided(shape, {shape[2] * row, shape[3], row, 1}, like.options());
}

std::tuple<Tensor, Tensor, Tensor, Tensor> efficient_attention(
    const Call& call, const Tensor& query, const Tensor& key, const Tensor& value,
    const Tensor& mask, bool saves_log_sums, double dropout, bool is_causal,
    std::optional<double> scale) {
  const AttentionBatch batch{
      query, key, value, mask, dropout, scale, KeyWindow::causal_if(is_causal)};
  check_for_efficient_op(batch);
  const Tensor output = empty_with_heads_inside(batch.shape_with(value.size(3)), query);
  const int64_t saved_rows = saves_log_sums ? kernels::round_up(query.size(2), 32) : 0;
  const Tensor log_sums = at::empty({query.size(0), query.size(1), saved_rows}, at::kFloat);
  const auto [seed, offset] = batch.forward(call, output, log_sums);
  return {output, log_sums, as_saved_word(seed), as_saved_word(offset)};
}

AttentionGradients efficient_attention_backward(const Tensor& upstream, const Tensor& query,
                                                const Tensor& key, const Tensor& value,
                                                const Tensor& mask, const Tensor& output,
                                                const Tensor& log_sums, const Tensor& seed,
                                                const Tensor& offset, double dropout,
                                                std::array<bool, 4> wanted, bool is_causal,
                                                std::optional<double> scale) {
  if (!upstream.defined()) return {};
  const AttentionBatch batch{
      query, key, value, mask, dropout, scale, KeyWindow::causal_if(is_causal)};
  check_for_efficient_op(batch);
  AMPDEV_CHECK_AS_CUDA(mask.defined() || !wanted[3],
                       "bias_requires_grad is true but no bias was provided");
  Tensor of_mask;
  if (mask.defined() && wanted[3]) {
    of_mask = at::empty(batch.shape_with(kernels::round_up(key.size(2), 16)), mask.options())
                  .narrow(3, 0, key.size(2));
  }
  const auto like = [](const Tensor& input) {
    return empty_with_heads_inside(input.sizes(), input);
  };
  AttentionGradients results{like(query), like(key), like(value), std::move(of_mask)};
  batch.backward({output, log_sums, batch.saved_state(seed, offset)}, upstream, results);
  return results;
}

std::tuple<Tensor, Tensor, Tensor, Tensor, int64_t, int64_t, Tensor, Tensor, Tensor>
general_attention(const Call& call, const Tensor& query, const Tensor& key, const Tensor& value,
                  const Tensor& mask, double dropout, bool is_causal, bool returns_debug_mask,
                  std::optional<double> scale) {
  TORCH_CHECK_NOT_IMPLEMENTED(!returns_debug_mask, "Fused attention has no debug mask to return");
  const AttentionBatch batch{
      query, key, value, mask, dropout, scale, KeyWindow::causal_if(is_causal)};
  batch.check();
  const Tensor output = batch.new_output();
  const Tensor log_sums = at::empty(query.sizes().slice(0, 3), at::kFloat);
  const auto [seed, offset] = batch.forward(call, output, log_sums);
  return {output,
          log_sums,
          {},
          {},
          query.size(2),
          key.size(2),
          as_saved_word(seed),
          as_saved_word(offset),
          {}};
}

AttentionGradients general_attention_backward(const Tensor& upstream, const Tensor& query,
                                              const Tensor& key, const Tensor& value,
                                              const Tensor& mask, std::array<bool, 4> wanted,
                                              const Tensor& output, const Tensor& log_sums,
                                              const Tensor&, const Tensor&, int64_t, int64_t,
                                              double dropout, bool is_causal, const Tensor& seed,
                                              const Tensor& offset, std::optional<double> scale) {
  if (!upstream.defined()) return {};
  const AttentionBatch batch{
      query, key, value, mask, dropout, scale, KeyWindow::causal_if(is_causal)};
  batch.check();
  return batch.gradients({output, log_sums, batch.saved_state(seed, offset)}, upstream, wanted[3]);
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.add(cuda_only, {"_scaled_dot_product_efficient_attention"}, efficient_attention);
  table.add(cuda_only, {"_scaled_dot_product_efficient_attention_backward"},
            efficient_attention_backward);
  table.add(cuda_only, {"_scaled_dot_product_fused_attention_overrideable"}, general_attention);
  table.add(cuda_only, {"_scaled_dot_product_fused_attention_overrideable_backward"},
            general_attention_backward);
}

}  // namespace torch_ampdev::ops

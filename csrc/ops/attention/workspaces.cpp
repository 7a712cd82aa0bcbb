// The buffers of the fused backends. The math path is made of ops, which pay for themselves.
#include "ops/workspaces.h"

#include "ampdrv/models.h"

namespace torch_ampdev::ops {
namespace {

using kernels::divide_up, kernels::round_up;

// Of an op that takes (batch, head, position, width), or positions before heads, or no batch.
struct AttentionSizes {
  AttentionSizes(const Footprint& call, bool has_heads_first)
      : query(call["query"].toTensor()),
        key(call["key"].toTensor()),
        value(call["value"].toTensor()),
        has_heads_first(has_heads_first && query.dim() == 4),
        batch(query.dim() == 4 ? query.size(0) : 1),
        heads(query.size(head_dim())),
        queries(query.size(position_dim())),
        keys(key.size(position_dim())),
        width(query.size(-1)) {}

  int64_t head_dim() const { return has_heads_first ? -3 : -2; }
  int64_t position_dim() const { return has_heads_first ? -2 : -3; }

  // Of fp32 matrices, one for each head.
  int64_t floats(int64_t rows, int64_t columns = 1) const {
    return batch * heads * rows * columns * kFloatBytes;
  }

  // With grouped keys, their gradient is found for each query head and then summed.
  int64_t ungrouped(const Tensor& x) const {
    return x.size(head_dim()) == heads ? 0 : batch * heads * keys * x.size(-1) * x.element_size();
  }

  // The kernels of flash and efficient attention read gradients with positions before heads.
  Workspace with_positions_first(const Footprint& call, const Tensor& x) const {
    at::DimVector sizes(x.sizes()), strides(x.strides());
    if (has_heads_first) {
      std::swap(sizes[1], sizes[2]);
      std::swap(strides[1], strides[2]);
    }
    return call.copy_if(!at::geometry_is_contiguous(sizes, strides), x);
  }

  const Tensor &query, &key, &value;
  const bool has_heads_first;
  const int64_t batch, heads, queries, keys, width;
};

AttentionSizes sizes_by_op_name(const Footprint& call) {
  return {call, call.family().starts_with("_scaled_dot_product")};
}

constexpr int64_t kCudnnAttentionHeader = 256;

void cudnn_attention_workspace(const Footprint& call) {
  constexpr size_t kLogSums = 1, kSeed = 6, kOffset = 7;
  call.charge(kSeed);
  call.charge(kOffset);
  if (!call["compute_log_sumexp"].toBool()) call.charge_as(kLogSums, 0);
  call.charge_results();
  const Workspace header = call.take(kCudnnAttentionHeader, "attention");
}

// The queries' gradient is summed in fp32, beside one number for each row.
void cudnn_attention_backward_workspace(const Footprint& call, const Tensor& upstream) {
  if (!upstream.defined()) return;
  const AttentionSizes sizes(call, /*has_heads_first=*/true);
  call.charge_results();
  const Workspace copy = call.copy_if(upstream.stride(-1) != 1, upstream);
  const Workspace sums =
      call.take(sizes.floats(sizes.queries, sizes.width + 1) + sizes.ungrouped(sizes.key) +
                    sizes.ungrouped(sizes.value) + kCudnnAttentionHeader,
                "attention");
}

// With too few blocks of queries to fill the card, the keys are split among further blocks.
void flash_attention_workspace(const Footprint& call) {
  const AttentionSizes sizes = sizes_by_op_name(call);
  call.charge(0);
  call.charge(1);
  const int64_t blocks = sizes.batch * sizes.heads * divide_up(sizes.queries, 64);
  const int64_t room = 2 * ampdrv::current_model().multiprocessors;
  if (blocks == 0 || 5 * blocks >= 4 * room || call["dropout_p"].toDouble() > 0) return;
  const int64_t keys_in_a_block = sizes.width <= 64 ? 256 : sizes.width <= 128 ? 128 : 64;
  const int64_t splits =
      std::min({divide_up(sizes.keys, keys_in_a_block), room / blocks, int64_t{128}});
  if (splits < 2) return;
  const Workspace log_sums = call.take(splits * sizes.floats(sizes.queries), "attention");
  const Workspace outputs =
      call.take(splits * sizes.floats(sizes.queries, round_up(sizes.width, 32)), "attention");
  call.charge_results();
}

void flash_attention_backward_workspace(const Footprint& call, const Tensor& upstream) {
  if (!upstream.defined()) return;
  const AttentionSizes sizes = sizes_by_op_name(call);
  const Workspace copies[] = {sizes.with_positions_first(call, upstream),
                              sizes.with_positions_first(call, call["out"].toTensor())};
  call.charge_results();
  const int64_t rows = round_up(sizes.queries, 128);
  const Workspace sums[] = {call.take(sizes.floats(rows), "attention"),
                            call.take(sizes.floats(rows, round_up(sizes.width, 32)), "attention"),
                            call.take(sizes.ungrouped(sizes.key), "attention"),
                            call.take(sizes.ungrouped(sizes.value), "attention")};
}

// Wider heads do not fit in registers, so 16-bit sums go through fp32 in memory.
bool are_efficient_sums_in_memory(const AttentionSizes& sizes) {
  return sizes.query.element_size() == 2 && std::max(sizes.width, sizes.value.size(-1)) > 128;
}

void efficient_attention_workspace(const Footprint& call) {
  constexpr size_t kSeed = 2, kOffset = 3;  // A GPU keeps these on the host.
  call.charge_as(kSeed, 0);
  call.charge_as(kOffset, 0);
  call.charge_results();
  const AttentionSizes sizes = sizes_by_op_name(call);
  if (!are_efficient_sums_in_memory(sizes)) return;
  const Workspace sums = call.take(sizes.floats(sizes.queries, sizes.value.size(-1)), "attention");
}

void efficient_attention_backward_workspace(const Footprint& call, const Tensor& upstream) {
  if (!upstream.defined()) return;
  const AttentionSizes sizes = sizes_by_op_name(call);
  const Workspace copy = sizes.with_positions_first(call, upstream);
  call.charge_results();
  // In fp32, each row's product of output and gradient is found by plain ops.
  Workspace product = call.take(upstream.element_size() == 2 ? 0 : bytes_of(upstream), "attention");
  const Workspace row_sums = call.take(sizes.floats(sizes.queries), "attention");
  product.reset();
  constexpr int64_t kTile = 64, kTileWithLock = kTile * kTile + 4;
  int64_t bytes =
      sizes.floats(divide_up(sizes.queries, kTile) * divide_up(sizes.width, kTile), kTileWithLock);
  if (are_efficient_sums_in_memory(sizes)) {
    bytes += sizes.floats(round_up(sizes.keys, kTile), sizes.width + sizes.value.size(-1));
  }
  const Workspace sums = call.take(bytes, "attention");
}

}  // namespace

AMPDEV_WORKSPACES(table) {
  table.add({"_scaled_dot_product_cudnn_attention", "_cudnn_attention_forward"},
            cudnn_attention_workspace);
  table.add({"_scaled_dot_product_cudnn_attention_backward", "_cudnn_attention_backward"},
            cudnn_attention_backward_workspace);
  table.add({"_scaled_dot_product_flash_attention", "_flash_attention_forward"},
            flash_attention_workspace);
  table.add({"_scaled_dot_product_flash_attention_backward", "_flash_attention_backward"},
            flash_attention_backward_workspace);
  table.add({"_scaled_dot_product_efficient_attention", "_efficient_attention_forward"},
            efficient_attention_workspace);
  table.add({"_scaled_dot_product_efficient_attention_backward", "_efficient_attention_backward"},
            efficient_attention_backward_workspace);
}

}  // namespace torch_ampdev::ops

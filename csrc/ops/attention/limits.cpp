// What CUDA's attention kernels refuse or warn of once they have been chosen.
#include "ampdrv/models.h"
#include "ops/attention/rules.h"
#include "ops/grid.h"
#include "ops/prelude.h"
#include "runtime/hazards.h"

namespace torch_ampdev::ops {
namespace {

struct AttentionGrid {
  int64_t batch = 0;
  int64_t heads = 0;
};

AttentionGrid grid_of(const Call& call) {
  const Tensor& query = call["query"].toTensor();
  Tensor starts = call.tensor("cum_seq_q");
  if (!starts.defined()) starts = call.tensor("cu_seqlens_q");
  if (query.dim() < 3) return {};
  if (starts.defined()) return {starts.numel() - 1, query.size(-2)};
  const std::string_view op = call.family();
  const bool has_heads_first = op.starts_with("_scaled_dot_product") || op.starts_with("_cudnn");
  return {query.size(0), query.size(has_heads_first ? 1 : 2)};
}

void check_attention_launch(const Call& call) {
  const AttentionGrid grid = grid_of(call);
  check_blocks(call, grid.batch, kMostAttentionBlocks, "batch items");
  check_blocks(call, grid.heads, kMostAttentionBlocks, "heads");
}

// This op cuts a large batch into launches, unless it has to save one random state.
void check_efficient_launch(const Call& call) {
  const AttentionGrid grid = grid_of(call);
  AMPDEV_CHECK_AS_CUDA(
      grid.batch <= kMostAttentionBlocks || call["dropout_p"].toDouble() == 0,
      "Efficient attention cannot produce valid seed and offset outputs when the batch size ",
      "exceeds (", kMostAttentionBlocks, ").");
  check_blocks(call, grid.heads, kMostAttentionBlocks, "heads");
}

void check_cudnn_backward_launch(const Call& call) {
  const AttentionGrid grid = grid_of(call);
  AMPDEV_CHECK_AS_CUDA(
      std::max(grid.batch, grid.heads) <= kMostAttentionBlocks,
      "Expected mha_graph.execute(handle, variant_pack, workspace_ptr.get()).is_good() to be ",
      "true, but got false.  The backward of cuDNN's attention takes at most ",
      kMostAttentionBlocks, " batch items and as many heads. Split the batch.");
}

// From capability 8.0, the efficient kernel reads 16 bytes at a time.
void check_efficient_alignment(const Call& call) {
  const Tensor bias = call.tensor("attn_bias");
  TORCH_CHECK(!bias.defined() || bias.dim() != 4 || bias.size(3) == 1 || bias.stride(3) == 1,
              "(*bias): last dimension must be contiguous. Give attn_mask a value for each key.");
  if (ampdrv::current_model().major < 8) return;
  for (const char* name : {"query", "key", "value", "attn_bias"}) {
    const Tensor tensor = call.tensor(name);
    if (!tensor.defined() || tensor.dim() != 4) continue;
    const auto is_aligned = [&](int64_t count) { return count * tensor.element_size() % 16 == 0; };
    constexpr const char* kCure = ". Pass a contiguous copy of it.";
    TORCH_CHECK(is_aligned(tensor.storage_offset()), "p.", name, "_ptr is not correctly aligned",
                kCure);
    for (const int64_t dim : {0, 1, 2}) {
      TORCH_CHECK(tensor.size(dim) == 1 || is_aligned(tensor.stride(dim)), name,
                  " is not correctly aligned (stride", "BHM"[dim], ")", kCure);
    }
  }
}

// As on CUDA, each warns once in a process.
void warn_if_attention_may_vary(const Call& call) {
  const at::Context& settings = at::globalContext();
  if (!settings.deterministicAlgorithms() || !settings.deterministicAlgorithmsWarnOnly()) return;
  constexpr const char* kRest =
      " defaults to a non-deterministic algorithm. To explicitly enable determinism call "
      "torch.use_deterministic_algorithms(True, warn_only=False).";
  if (call.family().find("flash") != std::string_view::npos) {
    TORCH_WARN_ONCE("Flash Attention", kRest);
  } else if (call.family().find("cudnn") != std::string_view::npos) {
    TORCH_WARN_ONCE("cuDNN Attention", kRest);
  } else {
    TORCH_WARN_ONCE("Memory Efficient attention", kRest);
  }
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.check(cuda_rule,
              {"_scaled_dot_product_flash_attention", "_flash_attention_forward",
               "_efficient_attention_forward"},
              check_attention_launch);
  table.check(cuda_rule, {"_scaled_dot_product_efficient_attention"}, check_efficient_launch);
  table.check(cuda_rule,
              {"_scaled_dot_product_cudnn_attention_backward", "_cudnn_attention_backward"},
              check_cudnn_backward_launch);
  // Under "ampdev" the efficient op also stands for the other backends, and for the math path.
  if (!runtime::is_cuda_mode()) return;
  table.check(cuda_rule, {"_scaled_dot_product_efficient_attention"}, check_efficient_alignment);
  for (const std::string backend : {"flash", "cudnn", "efficient"}) {
    table.check(cuda_rule,
                {"_scaled_dot_product_" + backend + "_attention_backward",
                 "_" + backend + "_attention_backward"},
                warn_if_attention_may_vary);
  }
}

}  // namespace torch_ampdev::ops

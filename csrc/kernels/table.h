#pragma once

#include <cstdint>

#include "kernels/attention/attention_block.h"
#include "kernels/convolution/box.h"
#include "kernels/convolution/channel_norm.h"
#include "kernels/convolution/depthwise.h"
#include "kernels/convolution/indirect_gemm.h"
#include "kernels/convolution/max_pool.h"
#include "kernels/elementwise/formula.h"
#include "kernels/elementwise/gelu.h"
#include "kernels/elementwise/row_norm.h"
#include "kernels/elementwise/scaled_values.h"
#include "kernels/elementwise/stepwise_sums.h"
#include "kernels/elementwise/transpose.h"
#include "kernels/elementwise/value_range.h"
#include "kernels/format.h"
#include "kernels/gemm/exact_gemm.h"
#include "kernels/gemm/gemm_block.h"
#include "kernels/random/random_tile.h"
#include "kernels/recurrent/cells.h"

namespace torch_ampdev::kernels {

struct FusedAdamRow;
struct FusedAdamRule;
class SharedStrips;
struct WinogradSteps;
namespace exact {
struct Kernels;
}

// The kernels of one instruction set. All run on the calling thread. To add one, give its signature
// here, define it in an arch/ folder, and name it in arch/table.cpp.
struct KernelTable {
  GemmBlocking gemm_blocking;
  // Computes a block of any layout within the limits of gemm_blocking. `in_pairs` is for bf16 and
  // FP8, where gemm_has_bf16_dots(). `scratch` gives room for a number of floats, aligned to a
  // cache line. `shared` may be null. If not, gemm_help on another thread may do a part.
  void (*gemm_packed)(const Gemm& block, bool in_pairs, SharedStrips* shared,
                      float* (*scratch)(int64_t));
  void (*gemm_help)(SharedStrips& shared, bool in_pairs, float* (*scratch)(int64_t));
  // These two compute a block within the limits of FewRows and of Skinny. b is contiguous as
  // `order` says.
  void (*gemm_few_rows)(const Gemm& block, Contiguity order, float* scratch);
  void (*gemm_skinny)(const Gemm& block, Contiguity order, float* scratch);
  // Packs a block's b into panels of prepacked_columns, as Prepacked describes.
  int64_t prepacked_columns;
  void (*gemm_prepack)(const Gemm& block, float* panels);
  void (*gemm_prepacked)(const Gemm& block, float* (*scratch)(int64_t));
  void (*gemm_scale_c)(const Gemm& block);  // out = beta * c.
  // A block within the limits of ExactBlocking. `scratch` is as for attend.
  void (*exact_gemm_block)(const Gemm& block, const TensorCoreSum& rule,
                           float* (*scratch)(int64_t));

  int64_t indirect_panel_columns;
  void (*indirect_gemm)(const IndirectGemm& product);
  // For these two, the format is fp32, fp16 or bf16. Only fp32 is ever rounded to TF32.
  void (*widen_box)(const void* stored, Format format, bool rounds_to_tf32, float* wide,
                    const Box& box);
  void (*narrow_box)(const float* wide, void* stored, Format format, const Box& box);
  const WinogradSteps* winograd;
  // `scratch` gives room for a number of floats, aligned to a cache line.
  void (*depthwise_output)(const DepthwisePlanes& planes, float bias, float* (*scratch)(int64_t));
  void (*depthwise_input)(const DepthwisePlanes& planes, float bias, float* (*scratch)(int64_t));
  bool (*depthwise_weight)(const DepthwisePlanes& planes, float* (*scratch)(int64_t));
  void (*max_pool_planes)(const MaxPool& problem, int64_t first, int64_t end,
                          float* (*scratch)(int64_t));
  void (*max_pool_planes_backward)(const MaxPoolGradients& problem, int64_t first, int64_t end,
                                   float* (*scratch)(int64_t));
  void (*normalize_channel)(const ChannelNorm& problem, const ChannelNormOutput& output,
                            int64_t channel);
  void (*normalize_channel_backward)(const ChannelNorm& problem,
                                     const ChannelNormGradients& gradients, int64_t channel);
  void (*sum_channel)(const Planes& planes, const void* values, void* sums, int64_t channel);

  void (*cast)(const void* source, Format source_format, void* target, Format target_format,
               int64_t count);
  void (*transpose_16_bits)(const Transposition& problem);
  void (*evaluate)(const FormulaRow& row);
  void (*fused_adam)(const FusedAdamRule& rule, const FusedAdamRow& row, int64_t first,
                     int64_t end);
  void (*log_softmax)(const void* x, void* out, Format format, int64_t width);
  // These two take the FP8 formats as well.
  void (*scaled_cast)(const void* source, Format source_format, void* target, Format target_format,
                      int64_t count, float factor);
  Magnitude (*measure)(const void* data, Format format, int64_t count);
  // Updates the first `count` values, and may write the rest of their last vector.
  void (*adam_update)(const AdamRule& rule, AdamBlock& block, int64_t count);
  ValueRange (*value_range)(const void* data, int64_t count, Format format, float floor);
  bool (*all_finite)(const void* data, int64_t count, Format format);
  // Multiplies in place, and returns whether any value was inf or NaN beforehand.
  bool (*scale_and_find_non_finite)(void* data, int64_t count, Format format, float factor);

  void (*draw_words)(const RandomTile& tile, TileWords& words);
  // Thread t's value w goes to target[w * stride + t], if that is below `available`.
  void (*draw_floats)(const RandomTile& tile, const Distribution& distribution, void* target,
                      Format format, int64_t available, int64_t stride);
  // Stores whether each word is below the threshold. A width of 1 places the bytes as draw_floats
  // does. With 2, 4 or 8, a thread has that many adjacent bytes, and 8 takes a second draw.
  void (*draw_mask)(const RandomTile& tile, uint32_t threshold, int64_t width, uint8_t* mask,
                    int64_t available, int64_t stride);
  // target = source * mask * scale. The target may be the source.
  void (*masked_scale)(const void* source, const uint8_t* mask, void* target, Format format,
                       int64_t count, float scale);

  const exact::Kernels* exact_ops;

  void (*scan)(const Scan& problem);
  const int64_t* (*scatter_add)(const Scatter& problem);
  void (*sample_backward)(const SampledPoints& problem);

  void (*gelu)(const Gelu& problem);
  void (*normalize_row)(const RowNorm& problem, const RowNormOutput& output, int64_t row);
  void (*normalize_row_backward)(const RowNorm& problem, const RowNormGradients& gradients,
                                 int64_t row);
  void (*cell)(const Cell& problem, int64_t row);
  void (*cell_backward)(const CellGradients& problem, int64_t row);
  // `scratch` gives room for a number of floats, aligned to a cache line. The block has every key.
  void (*attend)(const Attention& problem, const AttentionResults& results,
                 const AttentionBlock& block, float* (*scratch)(int64_t));
  // Stores the dot product of each query's output and its gradient, as [batch][head][query].
  void (*attention_output_dots)(const Attention& problem, const AttentionGradients& gradients,
                                const AttentionBlock& block, float* dots);
  void (*attend_backward)(const Attention& problem, const AttentionGradients& gradients,
                          const float* dots, const AttentionBlock& block, AttentionSide side,
                          float* (*scratch)(int64_t));
};

// The table of active_isa(). Fetch it once for a whole operation, since the cap may change.
const KernelTable& active_kernels();

namespace generic {
extern const KernelTable kernel_table;
}
namespace avx2 {
extern const KernelTable kernel_table;
}
namespace avx512 {
extern const KernelTable kernel_table;
}

}  // namespace torch_ampdev::kernels

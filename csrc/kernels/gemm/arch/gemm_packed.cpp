// The loops around the microkernel. A panel of a stays in L1 while the panels of b stream past it
// from L2. The rest of packed a, and the sums between one slice of k and the next, wait in L3.

#include <algorithm>

#include "kernels/gemm/arch/gemm_microkernel.h"
#include "kernels/gemm/arch/gemm_output.h"
#include "kernels/gemm/arch/gemm_pack.h"
#include "kernels/table.h"

namespace torch_ampdev::kernels::AMPDEV_ISA {
namespace {

// How a block is cut to fit the caches, and how much scratch each part takes.
struct Plan {
  Plan(int64_t m, int64_t n, int64_t k) {
    // The depth decides the order of the sums, so it must depend on k alone.
    depth = balanced_block_size(k, kGemmBlocking.depth, kCacheLineFloats);
    const int64_t widest = kGemmBlocking.packed_b_floats / (depth * kTileColumns) * kTileColumns;
    columns = balanced_block_size(n, widest, kTileColumns);
    // The spare cache line keeps a tile's rows out of each other's cache sets.
    sums_stride = round_up(columns, kCacheLineFloats) + kCacheLineFloats;
    keeps_sums = k > depth;

    a_floats = packed_floats(kTileRows, m, depth);
    b_floats = packed_floats(kTileColumns, columns, depth);
    const int64_t strips = keeps_sums ? divide_up(m, kTileRows) * divide_up(n, columns) : 1;
    sums_floats = strips * kTileRows * sums_stride;
  }

  int64_t depth;
  int64_t columns;
  int64_t sums_stride;
  bool keeps_sums;  // With a single slice of k, every strip can use the same sums.
  int64_t a_floats;
  int64_t b_floats;
  int64_t sums_floats;
};

}  // namespace

int64_t gemm_packed_scratch(int64_t m, int64_t n, int64_t k) {
  const Plan plan(m, n, k);
  return plan.a_floats + plan.b_floats + plan.sums_floats;
}

void gemm_packed(const Gemm& block, float* scratch) {
  const Plan plan(block.m, block.n, block.k);
  const Format format = block.input_format;
  const Format b_format = block.format_of_b();
  float* const packed_a = scratch;
  float* const packed_b = packed_a + plan.a_floats;
  float* const first_sums = packed_b + plan.b_floats;

  for (int64_t k = 0; k < block.k; k += plan.depth) {
    const int64_t depth = std::min(plan.depth, block.k - k);
    pack_a(starting_at(block.a, format, 0, 0, k), format, block.m, depth, packed_a);
    if (block.rounds_to_tf32) {
      round_panels_to_tf32(packed_a, packed_floats(kTileRows, block.m, depth));
    }
    float* sums = first_sums;

    for (int64_t column = 0; column < block.n; column += plan.columns) {
      const int64_t columns = std::min(plan.columns, block.n - column);
      pack_b(starting_at(block.b, b_format, 0, k, column), b_format, depth, columns, packed_b);
      if (block.rounds_to_tf32) {
        round_panels_to_tf32(packed_b, packed_floats(kTileColumns, columns, depth));
      }
      const float* a_panel = packed_a;

      for (int64_t row = 0; row < block.m; row += kTileRows) {
        const int64_t rows = std::min<int64_t>(kTileRows, block.m - row);
        multiply_strip({.rows = rows,
                        .columns = columns,
                        .depth = depth,
                        .a_panel = a_panel,
                        .b_panels = packed_b,
                        .sums = sums,
                        .sums_stride = plan.sums_stride,
                        .accumulate = k > 0});
        if (k + depth == block.k) {
          write_output(block, {row, column, rows, columns}, sums, plan.sums_stride);
        }
        a_panel += panel_floats(kTileRows, depth);
        if (plan.keeps_sums) sums += kTileRows * plan.sums_stride;
      }
    }
  }
}

}  // namespace torch_ampdev::kernels::AMPDEV_ISA

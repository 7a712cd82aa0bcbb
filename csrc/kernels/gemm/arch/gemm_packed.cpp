// The loops around the microkernel. A panel of a stays in L1 while the panels of b stream past it
// from L2. The rest of packed a, and the sums between one slice of k and the next, wait in L3.
//
// Contiguous rows of a need no transposing, so each panel is packed just before its first use.

#include <algorithm>

#include "kernels/gemm/arch/gemm_microkernel.h"
#include "kernels/gemm/arch/gemm_output.h"
#include "kernels/gemm/arch/gemm_pack.h"
#include "kernels/gemm/shared_strips.h"
#include "kernels/table.h"

namespace torch_ampdev::kernels::AMPDEV_ISA {
namespace {

// How a block is cut to fit the caches, and how much scratch each part takes.
struct Plan {
  Plan(const Gemm& block, bool in_pairs) {
    const int64_t values_in_a_word = in_pairs ? 2 : 1;
    // The depth decides the order of the sums, so it must depend on k alone.
    const int64_t words = balanced_block_size(divide_up(block.k, values_in_a_word),
                                              kGemmBlocking.depth, kCacheLineFloats);
    depth = words * values_in_a_word;
    const int64_t widest = kGemmBlocking.packed_b_floats / (words * kTileColumns) * kTileColumns;
    columns = balanced_block_size(block.n, widest, kTileColumns);
    // The spare cache line keeps a tile's rows out of each other's cache sets.
    sums_stride = round_up(columns, kCacheLineFloats) + kCacheLineFloats;
    keeps_sums = block.k > depth;
    has_a_in_rows = block.a.column_stride == 1;

    a_stride = !has_a_in_rows      ? panel_floats(kTileRows, words)
               : block.n > columns ? kTileRows * kPanelRowWords
                                   : 0;
    a_floats = a_stride > 0 ? divide_up(block.m, kTileRows) * a_stride : kTileRows * kPanelRowWords;
    strips_down = divide_up(block.m, kTileRows);
    strips = strips_down * divide_up(block.n, columns);
    sums_floats = (keeps_sums ? strips : 1) * kTileRows * sums_stride;

    const int64_t most_columns = std::min(widest, kGemmBlocking.block_columns);
    spare_a = packed_floats(kTileColumns, most_columns, words);
    spare_sums = spare_a + kTileRows * kPanelRowWords;
    packed_a = spare_sums + kTileRows * (most_columns + 2 * kCacheLineFloats);
  }

  int64_t depth;
  int64_t columns;
  int64_t sums_stride;
  bool keeps_sums;  // With a single slice of k, every strip can use the same sums.
  bool has_a_in_rows;
  int64_t a_stride;  // Between panels. It is 0 if each is used only once.
  int64_t strips_down;
  int64_t strips;  // In one slice.
  int64_t a_floats;
  int64_t sums_floats;
  // The scratch holds packed b, a spare panel of a and strip of sums, packed a and the sums. A
  // thread that helps needs the first three, while another may still use the rest. So these offsets
  // are the same for all blocks of a product.
  int64_t spare_a;
  int64_t spare_sums;
  int64_t packed_a;
};

// If every product is a whole multiple of the least normal number, so is every sum, and nothing is
// subnormal. A bf16 value with the biased exponent e is a multiple of 2^(e - 134).
Factors kind_of_pairs(int least_of_a, int least_of_b) {
  const bool is_normal = least_of_a > 0 && least_of_b > 0 && least_of_a + least_of_b >= 268 - 126;
  return is_normal ? Factors::bf16_pairs : Factors::tiny_bf16_pairs;
}

// The last words of a panel, up to a whole vector, must not look tiny.
int least_exponent_in_panels(float* panels, int64_t width, int64_t lines, int64_t depth) {
  const int64_t count = divide_up(lines, width), stride = panel_floats(width, depth);
  for (int64_t panel = 0; panel < count && width * depth % kLanes != 0; ++panel) {
    std::fill_n(panels + panel * stride + width * depth, kLanes, 0.0F);
  }
  return least_exponent(panels, width * depth, count, stride);
}

// The products over one slice of k.
template <bool InPairs>
class PackedSlice {
 public:
  PackedSlice(const Gemm& block, const Plan& plan, int64_t k, float* packed_b)
      : block_(block),
        plan_(plan),
        k_(k),
        depth_(std::min(plan.depth, block.k - k)),
        words_(InPairs ? divide_up(depth_, 2) : depth_),
        packed_b_(packed_b) {}

  bool is_last() const { return k_ + depth_ == block_.k; }
  int64_t a_stride() const {
    return plan_.has_a_in_rows ? plan_.a_stride : panel_floats(kTileRows, words_);
  }

  void pack_all_of_a(float* panels) {
    pack_panels<kTileRows>(as_words(rows_of_a(block_, 0, block_.m, k_, depth_)), panels);
    if (InPairs) least_of_a = least_exponent_in_panels(panels, kTileRows, block_.m, words_);
  }

  void pack_rows_of_a(int64_t row, float* panel) {
    const int64_t rows = rows_from(row);
    pack_rows(as_words(rows_of_a(block_, row, rows, k_, depth_)), panel, kPanelRowWords);
    std::fill(panel + rows * kPanelRowWords, panel + kTileRows * kPanelRowWords, 0.0F);
    if (InPairs) {
      least_of_a = std::min(least_of_a, least_exponent(panel, words_, rows, kPanelRowWords));
    }
  }

  void pack_b(int64_t column) {
    column_ = column;
    columns_ = std::min(plan_.columns, block_.n - column);
    pack_panels<kTileColumns>(as_words(columns_of_b(block_, column, columns_, k_, depth_)),
                              packed_b_);
    if (InPairs) least_of_b_ = least_exponent_in_panels(packed_b_, kTileColumns, columns_, words_);
  }

  // With the columns of b that were packed last.
  void multiply(int64_t row, const float* a_panel, float* sums) const {
    const int64_t rows = rows_from(row);
    multiply_strip({.factors = InPairs ? kind_of_pairs(least_of_a, least_of_b_) : Factors::floats,
                    .rows = rows,
                    .columns = columns_,
                    .depth = words_,
                    .a_panel = a_panel,
                    .has_a_in_rows = plan_.has_a_in_rows,
                    .b_panels = packed_b_,
                    .sums = sums,
                    .sums_stride = plan_.sums_stride,
                    .accumulate = k_ > 0});
    if (is_last()) write_output(block_, {row, column_, rows, columns_}, sums, plan_.sums_stride);
  }

  int least_of_a = 255;

 private:
  static Lines as_words(Lines lines) {
    lines.in_pairs = InPairs;
    return lines;
  }
  int64_t rows_from(int64_t row) const { return std::min<int64_t>(kTileRows, block_.m - row); }

  const Gemm& block_;
  const Plan& plan_;
  const int64_t k_, depth_, words_;
  float* const packed_b_;
  int64_t column_ = 0, columns_ = 0;
  int least_of_b_ = 0;
};

template <bool InPairs>
void multiply_packed(const Gemm& block, SharedStrips* shared, float* (*scratch)(int64_t)) {
  const Plan plan(block, InPairs);
  float* const memory = scratch(plan.packed_a + plan.a_floats + plan.sums_floats);
  float* const packed_a = memory + plan.packed_a;

  for (int64_t k = 0; k < block.k; k += plan.depth) {
    PackedSlice<InPairs> slice(block, plan, k, memory);
    if (!plan.has_a_in_rows) slice.pack_all_of_a(packed_a);
    const bool is_shared = shared && slice.is_last();
    if (is_shared) shared->offer({block, memory, slice.least_of_a}, plan.strips);
    float* sums = packed_a + plan.a_floats;

    for (int64_t column = 0; column < block.n; column += plan.columns) {
      float* a_panel = packed_a;
      for (int64_t row = 0; row < block.m; row += kTileRows) {
        if (is_shared && !shared->claim_first()) return;
        if (row == 0) slice.pack_b(column);
        if (plan.has_a_in_rows && column == 0) slice.pack_rows_of_a(row, a_panel);
        slice.multiply(row, a_panel, sums);
        a_panel += slice.a_stride();
        if (plan.keeps_sums) sums += kTileRows * plan.sums_stride;
      }
    }
  }
}

template <bool InPairs>
void help_with_strips(SharedStrips& shared, float* (*scratch)(int64_t)) {
  // The owner would finish fewer strips while this thread packs b.
  constexpr uint32_t kWorthPacking = 36 / kTileRows;
  std::optional<int64_t> strip = shared.claim_last(kWorthPacking);
  if (!strip) return;
  const auto& [block, owners_memory, least_of_a] = shared.work();
  const Plan plan(block, InPairs);
  float* const memory = scratch(plan.packed_a);
  float* const owners_a = owners_memory + plan.packed_a;
  PackedSlice<InPairs> slice(block, plan, (block.k - 1) / plan.depth * plan.depth, memory);
  slice.least_of_a = least_of_a;

  for (int64_t packed_column = -1; strip;) {
    const int64_t column = *strip / plan.strips_down * plan.columns;
    const int64_t panel = *strip % plan.strips_down;
    if (std::exchange(packed_column, column) != column) slice.pack_b(column);
    if (plan.has_a_in_rows) slice.pack_rows_of_a(panel * kTileRows, memory + plan.spare_a);
    slice.multiply(panel * kTileRows,
                   plan.has_a_in_rows ? memory + plan.spare_a : owners_a + panel * slice.a_stride(),
                   plan.keeps_sums
                       ? owners_a + plan.a_floats + *strip * kTileRows * plan.sums_stride
                       : memory + plan.spare_sums);
    strip = shared.claim_last(panel == 0 ? kWorthPacking : 1);
  }
}

}  // namespace

void gemm_packed(const Gemm& block, bool in_pairs, SharedStrips* shared,
                 float* (*scratch)(int64_t)) {
  in_pairs ? multiply_packed<kHasPairs>(block, shared, scratch)
           : multiply_packed<false>(block, shared, scratch);
}

void gemm_help(SharedStrips& shared, bool in_pairs, float* (*scratch)(int64_t)) {
  in_pairs ? help_with_strips<kHasPairs>(shared, scratch)
           : help_with_strips<false>(shared, scratch);
}

}  // namespace torch_ampdev::kernels::AMPDEV_ISA

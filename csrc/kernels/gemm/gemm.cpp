#include "kernels/gemm/gemm.h"

#include <algorithm>

#include "kernels/gemm/gemm_block.h"
#include "kernels/gemm/gemm_grid.h"
#include "kernels/integer.h"
#include "kernels/isa.h"
#include "kernels/scratch.h"
#include "kernels/table.h"

namespace torch_ampdev::kernels {
namespace {

// Dot products shorter than this spend most of their time adding up the lanes of a vector.
constexpr int64_t kMinDotLength = 32;

// The kernels store vectors along the rows of out.
Gemm with_contiguous_output_rows(const Gemm& problem) {
  const bool has_rows = problem.out.column_stride == 1 && problem.n > 1;
  const bool has_columns = problem.out.row_stride == 1 && problem.m > 1;
  return has_columns && !has_rows ? transposed(problem) : problem;
}

bool has_b_contiguous(const Gemm& problem, Contiguity order) {
  return order == Contiguity::along_k ? problem.b.row_stride == 1 && problem.k >= kMinDotLength
                                      : problem.b.column_stride == 1;
}

bool suits_few_rows(const Gemm& problem, Contiguity order) {
  return problem.m <= FewRows::kMaxRows && has_b_contiguous(problem, order);
}

bool suits_pairs(const Gemm& problem) {
  const auto fits_bf16 = [](Format format) {
    return format == Format::bf16 || element_size(format) == 1;
  };
  return fits_bf16(problem.input_format) && fits_bf16(problem.format_of_b()) &&
         gemm_has_bf16_dots();
}

bool suits_skinny(const Gemm& problem, Contiguity order) {
  // A smaller b stays in the cache, where packing it is cheap.
  constexpr int64_t kMinBValues = 1 << 19, kMinDepth = 256;
  const int64_t max_rows = order == Contiguity::along_k ? Skinny::kMaxRows : Skinny::kMaxRows / 4;
  // Pairs are multiplied twice as fast, but their packing does not overlap with that.
  constexpr int64_t kMinUncachedValues = 1 << 22;
  if (suits_pairs(problem) &&
      (problem.m > Skinny::kMaxRows / 4 || problem.n * problem.k < kMinUncachedValues)) {
    return false;
  }
  return problem.m <= max_rows && problem.n >= 4 * problem.m && problem.k >= kMinDepth &&
         problem.n * problem.k >= kMinBValues && has_b_contiguous(problem, order);
}

Extent tile_of(const GemmBlocking& sizes) { return {sizes.tile_rows, sizes.tile_columns}; }
Extent block_of(const GemmBlocking& sizes) { return {sizes.block_rows, sizes.block_columns}; }

void multiply_few_rows(const KernelTable& kernels, const Gemm& problem, Contiguity order) {
  // Blocks this wide do not share cache lines of b or out.
  constexpr Extent kTile = {FewRows::kMaxRows, 32};
  for_each_block(problem, kTile, {FewRows::kMaxRows, FewRows::kBlockColumns},
                 [&](const Gemm& block) {
                   kernels.gemm_few_rows(block, order, thread_scratch(FewRows::kScratchFloats));
                 });
}

void multiply_skinny(const KernelTable& kernels, const Gemm& problem, Contiguity order) {
  constexpr int64_t kWidestVector = 16;
  const int64_t room = Skinny::kSumsFloats / round_up(problem.m, kWidestVector);
  const int64_t columns = std::min(Skinny::kMaxBlockColumns, room / Skinny::kStep * Skinny::kStep);
  for_each_block(problem, {problem.m, Skinny::kStep}, {problem.m, columns}, [&](const Gemm& block) {
    kernels.gemm_skinny(block, order, thread_scratch(Skinny::kScratchFloats));
  });
}

void multiply_packed(const KernelTable& kernels, const Gemm& problem) {
  const bool in_pairs = suits_pairs(problem);
  for_each_block_with_help(
      with_contiguous_output_rows(problem), tile_of(kernels.gemm_blocking),
      block_of(kernels.gemm_blocking),
      [&](const Gemm& block, SharedStrips* shared) {
        kernels.gemm_packed(block, in_pairs, shared, thread_scratch);
      },
      [&](SharedStrips& shared) { kernels.gemm_help(shared, in_pairs, thread_scratch); });
}

}  // namespace

// Intel's CPUs run AVX512-BF16 no faster than fp32's multiply-adds. Their fast way is AMX.
bool gemm_has_bf16_dots() {
#if defined(__x86_64__)
  return has_native_dot(Format::bf16) && __builtin_cpu_is("amd");
#else
  return false;
#endif
}

void gemm(const Gemm& problem) {
  if (problem.batch == 0 || problem.m == 0 || problem.n == 0) return;
  const KernelTable& kernels = active_kernels();
  if (problem.alpha == 0 || problem.k == 0) {
    return for_each_block(with_contiguous_output_rows(problem), tile_of(kernels.gemm_blocking),
                          block_of(kernels.gemm_blocking), kernels.gemm_scale_c);
  }

  if (problem.rounds_to_tf32) return multiply_packed(kernels, problem);  // No other path rounds.

  // The path decides the order of the sums, so it is chosen before the product is cut into blocks.
  const Gemm flipped = transposed(problem);
  for (const Contiguity order : {Contiguity::along_k, Contiguity::along_n}) {
    if (suits_few_rows(problem, order)) return multiply_few_rows(kernels, problem, order);
    if (suits_few_rows(flipped, order)) return multiply_few_rows(kernels, flipped, order);
  }
  for (const Contiguity order : {Contiguity::along_k, Contiguity::along_n}) {
    if (suits_skinny(problem, order)) return multiply_skinny(kernels, problem, order);
    if (suits_skinny(flipped, order)) return multiply_skinny(kernels, flipped, order);
  }
  multiply_packed(kernels, problem);
}

}  // namespace torch_ampdev::kernels

#include "kernels/gemm/gemm.h"

#include <algorithm>

#include "kernels/gemm/gemm_block.h"
#include "kernels/gemm/gemm_grid.h"
#include "kernels/integer.h"
#include "kernels/scratch.h"
#include "kernels/table.h"
#include "kernels/tasks.h"

namespace torch_ampdev::kernels {
namespace {

// Waking a thread pays only for several microseconds of multiply-adds.
constexpr double kMinWorkPerThread = 1 << 18;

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

bool suits_skinny(const Gemm& problem, Contiguity order) {
  // A smaller b stays in the cache, where packing it is cheap.
  constexpr int64_t kMinBValues = 1 << 19, kMinDepth = 256;
  const int64_t max_rows = order == Contiguity::along_k ? Skinny::kMaxRows : Skinny::kMaxRows / 4;
  return problem.m <= max_rows && problem.n >= 4 * problem.m && problem.k >= kMinDepth &&
         problem.n * problem.k >= kMinBValues && has_b_contiguous(problem, order);
}

int64_t useful_threads(const Gemm& problem) {
  // Moving a value costs several multiply-adds, which matters in a skinny product.
  constexpr double kMovingCost = 4;
  const double m = problem.m, n = problem.n, k = problem.k;
  const double work = problem.batch * (m * n * k + kMovingCost * (m * k + k * n + m * n));
  return threads_for(work, kMinWorkPerThread);
}

template <typename Compute>
void for_each_block(const Gemm& problem, Extent tile, Extent largest, const Compute& compute) {
  const int64_t threads = useful_threads(problem);
  const GemmGrid grid(problem, tile, largest, threads);
  const int64_t block_count = grid.block_count();
  // Tiny blocks are claimed many at a time, or the threads would queue for the counter.
  const int64_t claim = std::max<int64_t>(1, block_count / (16 * threads));
  run_tasks(divide_up(block_count, claim), threads, [&](int64_t task) {
    const int64_t end = std::min((task + 1) * claim, block_count);
    for (int64_t index = task * claim; index < end; ++index) compute(grid.block(index));
  });
}

template <typename Compute>
void for_each_tiled_block(const Gemm& problem, const GemmBlocking& sizes, const Compute& compute) {
  for_each_block(with_contiguous_output_rows(problem), {sizes.tile_rows, sizes.tile_columns},
                 {sizes.block_rows, sizes.block_columns}, compute);
}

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
  for_each_tiled_block(problem, kernels.gemm_blocking, [&](const Gemm& block) {
    const int64_t scratch_floats = kernels.gemm_packed_scratch(block.m, block.n, block.k);
    kernels.gemm_packed(block, thread_scratch(scratch_floats));
  });
}

}  // namespace

void gemm(const Gemm& problem) {
  if (problem.batch == 0 || problem.m == 0 || problem.n == 0) return;
  const KernelTable& kernels = active_kernels();
  if (problem.alpha == 0 || problem.k == 0) {
    return for_each_tiled_block(problem, kernels.gemm_blocking, kernels.gemm_scale_c);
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

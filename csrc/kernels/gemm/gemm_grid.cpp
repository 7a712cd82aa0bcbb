#include "kernels/gemm/gemm_grid.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "kernels/gemm/gemm_block.h"
#include "kernels/integer.h"
#include "kernels/tasks.h"

namespace torch_ampdev::kernels {
namespace {

// Fetching and packing one value takes about as long as this many multiply-adds.
constexpr int64_t kPackingCost = 12;

int64_t useful_threads(const Gemm& problem) {
  // Waking a thread pays only for several microseconds of multiply-adds.
  constexpr double kMinWorkPerThread = 1 << 18;
  // Moving a value costs several multiply-adds, which matters in a skinny product.
  constexpr double kMovingCost = 4;
  const double m = problem.m, n = problem.n, k = problem.k;
  const double work = problem.batch * (m * n * k + kMovingCost * (m * k + k * n + m * n));
  return threads_for(work, kMinWorkPerThread);
}

Extent count_blocks(const Gemm& problem, Extent block) {
  return {divide_up(problem.m, block.rows), divide_up(problem.n, block.columns)};
}

// The time until the last thread is done, in multiply-adds for each step of k.
int64_t estimate_time(const Gemm& problem, Extent block, int64_t threads) {
  const Extent counts = count_blocks(problem, block);
  const int64_t rounds = divide_up(problem.batch * counts.rows * counts.columns, threads);
  return rounds * (block.rows * block.columns + kPackingCost * (block.rows + block.columns));
}

// Large blocks repack the least, and small ones keep every thread busy. This starts from the
// largest, and tries the finer cuts that could even out the threads' shares.
Extent choose_block(const Gemm& problem, Extent tile, Extent largest, int64_t threads) {
  Extent best = {balanced_block_size(problem.m, largest.rows, tile.rows),
                 balanced_block_size(problem.n, largest.columns, tile.columns)};
  if (threads == 1) return best;

  const Extent fewest = count_blocks(problem, best);
  int64_t best_time = std::numeric_limits<int64_t>::max();
  for (int64_t more_rows = 0; more_rows < threads; ++more_rows) {
    const int64_t rows = round_up(divide_up(problem.m, fewest.rows + more_rows), tile.rows);
    for (int64_t more_columns = 0; more_columns * (more_rows + 1) < threads; ++more_columns) {
      const int64_t columns =
          round_up(divide_up(problem.n, fewest.columns + more_columns), tile.columns);
      const int64_t time = estimate_time(problem, {rows, columns}, threads);
      if (time < best_time) {
        best_time = time;
        best = {rows, columns};
      }
    }
  }
  return best;
}

constexpr int64_t kManyBlocksPerThread = 16;

void compute_blocks(const GemmGrid& grid, int64_t threads,
                    c10::function_ref<void(const Gemm&)> compute) {
  const int64_t block_count = grid.block_count();
  // Tiny blocks are claimed many at a time, or the threads would queue for the counter.
  const int64_t claim = std::max<int64_t>(1, block_count / (kManyBlocksPerThread * threads));
  run_tasks(divide_up(block_count, claim), threads, [&](int64_t task) {
    const int64_t end = std::min((task + 1) * claim, block_count);
    for (int64_t index = task * claim; index < end; ++index) compute(grid.block(index));
  });
}

}  // namespace

GemmGrid::GemmGrid(const Gemm& problem, Extent tile, Extent largest, int64_t threads)
    : problem_(problem),
      block_(choose_block(problem, tile, largest, threads)),
      counts_(count_blocks(problem, block_)) {}

Gemm GemmGrid::block(int64_t index) const {
  const int64_t column = index % counts_.columns * block_.columns;
  const int64_t row = index / counts_.columns % counts_.rows * block_.rows;
  const int64_t batch = index / counts_.columns / counts_.rows;

  Gemm block = problem_;
  block.batch = 1;
  block.m = std::min(block_.rows, problem_.m - row);
  block.n = std::min(block_.columns, problem_.n - column);
  block.a = starting_at(block.a, block.input_format, batch, row, 0);
  block.b = starting_at(block.b, block.format_of_b(), batch, 0, column);
  block.c = starting_at(block.c, block.output_format, batch, row, column);
  block.out = starting_at(block.out, block.output_format, batch, row, column);
  if (block.row_scales != nullptr) {
    block.row_scales += row;
    block.column_scales += column;
  }
  return block;
}

void for_each_block(const Gemm& problem, Extent tile, Extent largest,
                    c10::function_ref<void(const Gemm&)> compute) {
  const int64_t threads = useful_threads(problem);
  compute_blocks(GemmGrid(problem, tile, largest, threads), threads, compute);
}

void for_each_block_with_help(const Gemm& problem, Extent tile, Extent largest,
                              c10::function_ref<void(const Gemm&, SharedStrips*)> compute,
                              c10::function_ref<void(SharedStrips&)> help) {
  const int64_t useful = useful_threads(problem);
  const GemmGrid grid(problem, tile, largest, useful);
  const int64_t block_count = grid.block_count(), threads = std::min(useful, block_count);
  if (threads == 1 || block_count > kManyBlocksPerThread * threads) {
    return compute_blocks(grid, threads, [&](const Gemm& block) { compute(block, nullptr); });
  }
  std::vector<SharedStrips> shared(threads);
  std::atomic<int64_t> next = 0;
  at::parallel_for(0, threads, 1, [&](int64_t thread, int64_t) {
    for (int64_t index = next++; index < block_count; index = next++) {
      compute(grid.block(index), &shared[thread]);
    }
    // So a block that gets help is its owner's last, and stays in the owner's scratch.
    for (int64_t other = 1; other < threads; ++other) help(shared[(thread + other) % threads]);
  });
}

}  // namespace torch_ampdev::kernels

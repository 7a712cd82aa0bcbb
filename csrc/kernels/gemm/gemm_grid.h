#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/shared_strips.h"

namespace torch_ampdev::kernels {

struct Extent {
  int64_t rows;
  int64_t columns;
};

// Cuts the output of a product into blocks that threads can compute independently. k is never cut,
// which is why the bits do not depend on the number of threads.
class GemmGrid {
 public:
  // Blocks are made of whole tiles, are no larger than `largest`, and suit `threads` threads.
  // `problem` must not be empty, and must outlive the grid.
  GemmGrid(const Gemm& problem, Extent tile, Extent largest, int64_t threads);

  int64_t block_count() const { return problem_.batch * counts_.rows * counts_.columns; }
  Gemm block(int64_t index) const;

 private:
  const Gemm& problem_;
  Extent block_;
  Extent counts_;
};

// Computes each block of that grid, on as many threads as the product's size repays.
void for_each_block(const Gemm& problem, Extent tile, Extent largest,
                    c10::function_ref<void(const Gemm&)> compute);

// The same, but a thread that finds no block left calls `help` for each other thread's. `compute`
// gets null if there are no others, or so many blocks that the last ones hardly matter.
void for_each_block_with_help(const Gemm& problem, Extent tile, Extent largest,
                              c10::function_ref<void(const Gemm&, SharedStrips*)> compute,
                              c10::function_ref<void(SharedStrips&)> help);

}  // namespace torch_ampdev::kernels

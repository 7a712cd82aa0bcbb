#pragma once

// Fills contiguous memory with the values that CUDA's kernels draw. An element's value depends on
// the launch alone, and never on our threads.

#include <cstdint>
#include <functional>

#include "kernels/format.h"
#include "kernels/random/random_tile.h"

namespace torch_ampdev::kernels {

// GPU thread t gets its k-th four words from Philox4x32-10 at (counter + k, t), keyed by the seed.
struct Launch {
  uint64_t seed;
  uint64_t counter;
  int64_t threads;  // A multiple of kTileThreads.
};

// Which elements a GPU thread serves. In each round it takes `runs` runs of `width` adjacent
// elements, and the threads' runs lie side by side.
struct Spread {
  int64_t runs;
  int64_t width;
};

inline constexpr Spread kFourWordsApart{4, 1};
inline constexpr Spread kTwoPairsApart{2, 1};  // For values that take two words each.

// cuRAND's double in (0, 1].
constexpr double unit_double(uint32_t low, uint32_t high) {
  return static_cast<double>(low ^ (uint64_t{high} << 21)) * 0x1p-53 + 0x1p-54;
}

// Calls body(tile, the tile's first element) in parallel, for all the tiles of `count` elements.
void for_each_tile(const Launch& launch, Spread spread, int64_t count,
                   const std::function<void(const RandomTile&, int64_t)>& body);

void draw_words(const RandomTile& tile, TileWords& words);

// fp64 is spread as kTwoPairsApart, and the other formats as kFourWordsApart.
void draw_reals(const Launch& launch, const Distribution& distribution, void* target, Format format,
                int64_t count);

// base + bits % range, over 32 or 64 bits as `spread` says. A range of 0 stands for 2^64. Each
// value is cut to `element_bytes`, which is 1, 2, 4 or 8.
void draw_integers(const Launch& launch, Spread spread, int64_t base, uint64_t range, void* target,
                   int64_t element_bytes, int64_t count);

}  // namespace torch_ampdev::kernels

#pragma once

// How a convolution is cut into the blocks that threads claim.

#include <c10/core/Allocator.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "kernels/address.h"
#include "kernels/convolution/direct.h"

namespace torch_ampdev::kernels {

struct Range {
  int64_t first;
  int64_t count;
};

struct ConvolutionBlock {
  int64_t group;
  Range channels;
  Range filters;
  std::array<Range, kWindowAxes> positions;
};

// The index in the weight at which a block's taps start.
inline int64_t first_tap(const Operand& weight, const ConvolutionBlock& block) {
  return block.group * weight.group_stride + block.channels.first * weight.channel_stride +
         block.filters.first * weight.filter_stride;
}

// The most that a block has of each.
struct BlockLimits {
  int64_t channels;
  int64_t filters;
  Coordinates positions;
};

struct BlockGrid {
  int64_t groups;
  BlockLimits whole;
  BlockLimits limits;

  int64_t channel_pieces() const;
  int64_t filter_pieces() const;  // Over all groups.
  int64_t position_pieces() const;
  ConvolutionBlock block(int64_t positions, int64_t channels, int64_t filters) const;

  // Takes whole rows before it takes several, and whole images likewise.
  void limit_positions(int64_t most);
};

// Whether some threads would wait long for the others.
inline bool is_uneven(int64_t tasks, int64_t threads) {
  return tasks % threads != 0 && tasks < 4 * threads;
}

// A small weight has too few blocks to go round, so its gradient is summed in bands of positions.
// Their number depends on the shape alone and they are added in order, so the bits do not depend on
// the number of threads.
class BandedSums {
 public:
  BandedSums(int64_t blocks, int64_t bands, int64_t floats_of_block);

  int64_t bands() const { return bands_; }
  // The band's share of that many pieces.
  Range share(int64_t band, int64_t pieces) const;
  // Uninitialised room for the band's sums. With only one band it is null.
  float* part(int64_t block, int64_t band) const;
  // Notes that a part is written. After the block's last one it gives their total, and else null.
  float* finish_part(int64_t block);

 private:
  int64_t bands_;
  int64_t floats_;
  c10::DataPtr parts_;
  std::vector<std::atomic<int64_t>> finished_;
};

// A stride of an even number of cache lines would use only some of the cache's sets.
inline int64_t padded_stride(int64_t floats) {
  constexpr int64_t kLine = kCacheLineBytes / sizeof(float);
  return floats % (2 * kLine) == 0 ? floats + kLine : floats;
}

// How far the taps reach before the first one, which they do in a transposed convolution.
inline int64_t reach_back(const Window& window) {
  return std::max<int64_t>(0, (1 - window.taps) * window.tap_step);
}

}  // namespace torch_ampdev::kernels

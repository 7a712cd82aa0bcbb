#pragma once

// Packing widens an operand to fp32 and lays it out in the order that the microkernel reads. A line
// is a row of a or a column of b. A panel holds one tile's lines, as [depth][width]. Lines past the
// operand's edge are zero. Their sums are never stored, so a NaN from 0 * inf does no harm there.

#include <cstdint>

#include "kernels/gemm/arch/gemm_blocking.h"
#include "kernels/gemm/gemm.h"
#include "kernels/integer.h"

namespace torch_ampdev::kernels::AMPDEV_ISA {

// The distance between panels. The spare cache line absorbs the overhang of the last vector stored,
// and keeps panels from falling into the same cache sets.
constexpr int64_t panel_floats(int64_t width, int64_t depth) {
  return round_up(width * depth, kCacheLineFloats) + kCacheLineFloats;
}

constexpr int64_t packed_floats(int64_t width, int64_t lines, int64_t depth) {
  return divide_up(lines, width) * panel_floats(width, depth);
}

void pack_a(const InputMatrices& a, Format format, int64_t rows, int64_t depth, float* panels);
void pack_b(const InputMatrices& b, Format format, int64_t depth, int64_t columns, float* panels);

// Rounds packed panels to TF32 where they lie, in the cache.
void round_panels_to_tf32(float* panels, int64_t floats);

}  // namespace torch_ampdev::kernels::AMPDEV_ISA

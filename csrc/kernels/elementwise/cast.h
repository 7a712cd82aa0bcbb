#pragma once

#include <cstdint>

#include "kernels/format.h"

namespace torch_ampdev::kernels {

// Fewer than for other loops. A product has most often just written the values, each thread its own
// rows, and one thread alone would have to fetch them from the others' caches.
inline constexpr int64_t kMinCastValuesPerThread = 1 << 14;

// Converts `count` contiguous values between any two of fp32, fp16 and bf16. It rounds to nearest
// even, overflows to inf and keeps NaN a NaN. The two ranges must not overlap.
void cast(const void* source, Format source_format, void* target, Format target_format,
          int64_t count);

}  // namespace torch_ampdev::kernels

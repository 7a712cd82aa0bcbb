#pragma once

#include <cstdint>
#include <span>

#include "kernels/format.h"

namespace torch_ampdev::kernels {

// `count` contiguous values: fp32, fp16, bf16 or fp64.
struct Run {
  void* data = nullptr;
  int64_t count = 0;
  Format format = Format::fp32;
};

// Multiplies every value by inv_scale in place (in fp64 for fp64, otherwise in fp32), and returns
// whether any was inf or NaN beforehand. Writes nothing if inv_scale is 1.
bool unscale_and_find_non_finite(std::span<const Run> runs, float inv_scale);

// Whether none of `count` contiguous values is inf or NaN.
bool all_finite(const void* data, int64_t count, Format format);

}  // namespace torch_ampdev::kernels

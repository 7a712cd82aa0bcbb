#pragma once

#include "bridge/call.h"

namespace torch_ampdev::ops {

// CUDA's error for a grid with more than `most` blocks along one side, which counts `of`. A launch
// that is refused leaves the device usable.
void check_blocks(const bridge::Call& call, int64_t blocks, int64_t most, const char* of);

}  // namespace torch_ampdev::ops

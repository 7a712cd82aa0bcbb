#pragma once

#include <cstddef>

#include "ampdrv/settings.h"

namespace torch_ampdev::runtime {

// In the shapes-only mode, a block of this size or more reads as zeros, and takes a page only where
// it is written. That holds on the CPU too.
inline constexpr size_t kUnbackedBytes = size_t{64} << 10;

inline bool is_left_unbacked(size_t bytes) {
  return bytes >= kUnbackedBytes && ampdrv::settings().is_shapes_only;
}

}  // namespace torch_ampdev::runtime

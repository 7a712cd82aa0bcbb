#pragma once

#include "compat/release.h"

namespace torch_ampdev::compat {

// CUDA's channels_last bilinear upsampling refuses 2^31 elements.
inline constexpr bool kBilinearHas32BitIndices = !is_torch_at_least(2, 14);

}  // namespace torch_ampdev::compat

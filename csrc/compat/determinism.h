#pragma once

#include "compat/release.h"

namespace torch_ampdev::compat {

// The backward of cuDNN's grid sampler reports that it is not deterministic.
inline constexpr bool kCudnnGridSamplerAlerts = is_torch_at_least(2, 14);

}  // namespace torch_ampdev::compat

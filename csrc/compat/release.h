// Where CUDA's behaviour changes between torch releases. We follow the one that we are built for.
#pragma once

#include <c10/util/Float8_e4m3fn.h>
#include <torch/version.h>

namespace torch_ampdev::compat {

constexpr bool is_torch_at_least(int major, int minor) {
  return TORCH_VERSION_MAJOR != major ? TORCH_VERSION_MAJOR > major : TORCH_VERSION_MINOR >= minor;
}

inline constexpr bool kHas16BitAngle = is_torch_at_least(2, 14);

// Earlier, CUDA's relu and clamp take -0 to lie below 0.
inline constexpr bool kClampKeepsSignOfZero = is_torch_at_least(2, 14);

// CUDA takes an FFT of bf16, which we run as fp32. Earlier releases refuse it.
inline constexpr bool kWidensBf16Fft = is_torch_at_least(2, 14);

// Whether a cast of too large a value to e4m3 gives the largest one. In older releases it gives
// NaN.
inline bool e4m3_cast_saturates() { return !c10::Float8_e4m3fn(1000.F).isnan(); }

}  // namespace torch_ampdev::compat

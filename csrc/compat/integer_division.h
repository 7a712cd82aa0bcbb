#pragma once

#include "compat/release.h"

namespace torch_ampdev::compat {

// c10::div_floor_integer, which CUDA's kernel calls, tests for a divisor of zero.
inline constexpr bool kFloorDivisionByZeroGivesZero = is_torch_at_least(2, 12);

}  // namespace torch_ampdev::compat

#pragma once

#include "ops/prelude.h"

namespace torch_ampdev::ops {

// For div, floor_divide, remainder and fmod. In CUDA mode, a division of integers by zero gives a
// GPU's result and a hazard. Any other call is left to ATen.
Results divide_integers_by_zero(const Call& call);

}  // namespace torch_ampdev::ops

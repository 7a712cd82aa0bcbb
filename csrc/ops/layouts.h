// Results whose strides on CUDA are not the CPU's. The strides decide which later views work.
#pragma once

#include "ops/requirements.h"

namespace torch_ampdev::ops {

// The strides that CUDA gives to a result of these sizes. They leave no gaps.
using StridesOfResult = std::function<at::DimVector(const Call&, at::IntArrayRef sizes)>;

at::DimVector row_major(const Call& call, at::IntArrayRef sizes);

// A host kernel that runs `kernel`, or else ATen's, and gives one of the results those strides.
// An `out` that had the right sizes keeps its own. So do all results under "ampdev", where programs
// may rely on the CPU's.
StackKernel with_cuda_strides(StridesOfResult strides, size_t result = 0,
                              StackKernel kernel = nullptr);

}  // namespace torch_ampdev::ops

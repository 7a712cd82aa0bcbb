// Which dtypes CUDA's kernels take, and when they look.
#pragma once

#include "ops/checks.h"
#include "runtime/hazards.h"

namespace torch_ampdev::ops {

inline bool is_not_floating(at::ScalarType type) { return !at::isFloatingType(type); }

// check_kernel_dtype for a call that an earlier release ran. Under "ampdev" it only warns.
inline void check_dtype_as_cuda(const char* kernel, at::ScalarType type, bool is_supported) {
  try {
    check_kernel_dtype(kernel, type, is_supported);
  } catch (const c10::Error& error) {
    if (runtime::is_cuda_mode()) throw;
    runtime::warn_of_refusal(error.what_without_backtrace());
  }
}

// Many of CUDA's kernels return on an empty input before they look at its dtype. If the first
// argument is empty and has a dtype that the CPU `is_missing`, this gives what they do.
Results run_if_empty(const Call& call, bool (*is_missing)(at::ScalarType));

}  // namespace torch_ampdev::ops

// Layer and RMS norm over rows so short that one CUDA thread sums each. Their gradient is mostly
// what is left of a cancellation, so it agrees with a GPU's only in the GPU's order of operations.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_ampdev::ops {

inline constexpr int64_t kLongestShortRow = 4;

// All tensors are contiguous, and all fp32 or all fp64. RMS norm has no `means`.
struct ShortRows {
  at::Tensor input;
  int64_t width;
  at::Tensor means;
  at::Tensor inverse_deviations;

  void fill_statistics(double epsilon) const;
  at::Tensor normalized(const at::Tensor& weight = {}, const at::Tensor& bias = {}) const;
  at::Tensor input_gradient(const at::Tensor& upstream, const at::Tensor& weight) const;
};

}  // namespace torch_ampdev::ops

#pragma once

#include "kernels/elementwise/fused_adam.h"
#include "ops/prelude.h"

namespace torch_ampdev::ops {

// A call of _fused_adam_ or _fused_adamw_, on the device's tensors or on their aliases.
class AdamCall {
 public:
  explicit AdamCall(const Arguments& call);

  // False for fp64, for a list with an empty tensor, and for bad arguments.
  bool suits_our_kernel() const;
  // Notes its writes to the device's tensors.
  void run() const;

 private:
  enum List { kWeights, kGradients, kMeans, kSquares, kLargestSquares, kSteps, kLists };

  const Tensor& tensor_at(int list, size_t item) const { return lists_[list][item].toTensor(); }
  bool is_one_float(const Tensor& tensor) const;
  bool has_alike_tensors(size_t item) const;
  kernels::FusedAdamRule rule() const;

  const Arguments& call_;
  std::array<c10::ArrayRef<IValue>, kLists> lists_;
  int used_lists_;                                     // Of those before the steps.
  Tensor learning_rate_, gradient_scale_, found_inf_;  // Each may be undefined.
};

}  // namespace torch_ampdev::ops

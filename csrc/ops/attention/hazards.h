// The masks for which cuDNN's attention is recorded as wrong. Here they give the right values.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_ampdev::ops {

// Whether cuDNN can go wrong with a mask of this dtype, in the installed release of torch.
bool may_cudnn_mistake(const at::Tensor& mask, const at::Tensor& query);

// While one lives, this thread's bias for cuDNN was made from a boolean mask. The values do not
// show that, and cuDNN is right about a row of -inf that the program wrote itself.
class BiasFromBooleans {
 public:
  explicit BiasFromBooleans(bool is_so);
  ~BiasFromBooleans();
  BiasFromBooleans(const BiasFromBooleans&) = delete;

 private:
  bool was_so_;
};

// Takes CPU aliases whose shapes have been checked.
void warn_of_cudnn_hazards(const at::Tensor& query, const at::Tensor& bias, bool is_causal);

}  // namespace torch_ampdev::ops

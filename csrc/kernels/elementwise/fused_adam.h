#pragma once

// Adam's step in one pass, in the order of operations of CUDA's fused kernel. It works in fp32 and
// rounds each result once.

#include <cstdint>
#include <optional>
#include <span>

#include "kernels/format.h"

namespace torch_ampdev::kernels {

struct FusedAdamRule {
  Format format;        // Of the weights and the gradients: fp32, fp16 or bf16.
  Format state_format;  // The same, or bf16 beside fp32.
  float learning_rate;
  float beta1;
  float beta2;
  float weight_decay;
  float epsilon;
  std::optional<float> gradient_scale;  // The gradients are left divided by it.
  bool decouples_decay;
  bool maximizes;
};

struct FusedAdamRow {
  int64_t count;
  void* weights;
  void* gradients;
  void* means;
  void* squares;
  void* largest_squares;  // Null without AMSGrad.
  float step;             // Its number, from 1.
};

void step_fused_adam(const FusedAdamRule& rule, std::span<const FusedAdamRow> rows);

}  // namespace torch_ampdev::kernels

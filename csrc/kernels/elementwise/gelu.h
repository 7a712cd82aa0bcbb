#pragma once

#include <cstdint>

#include "kernels/format.h"

namespace torch_ampdev::kernels {

// out = gelu(x), or with an upstream gradient, out = upstream * gelu'(x). Strides count elements.
struct Gelu {
  Format format;  // fp32, fp16 or bf16.
  bool uses_tanh;
  int64_t count;
  void* out;
  int64_t out_stride;
  const void* x;
  int64_t x_stride;
  const void* upstream = nullptr;
  int64_t upstream_stride = 1;
};

// Works in fp32 and rounds once, on the calling thread. `out` may be exactly an input.
void gelu(const Gelu& problem);

}  // namespace torch_ampdev::kernels

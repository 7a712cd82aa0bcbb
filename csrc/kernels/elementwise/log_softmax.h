#pragma once

#include <cstdint>

#include "kernels/format.h"

namespace torch_ampdev::kernels {

// Of one contiguous row of fp16 or bf16. It works in fp32 and rounds once, on the calling thread.
// `out` may be exactly `x`.
void log_softmax(const void* x, void* out, Format format, int64_t width);

}  // namespace torch_ampdev::kernels

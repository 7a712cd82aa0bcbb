#pragma once

#include "ops/random/thread_stream.h"

namespace torch_ampdev::ops {

// A whole number that fits in 32 bits, as cuRAND's is. It ends for any rate, NaN too.
double sample_poisson(ThreadStream& stream, double rate);

}  // namespace torch_ampdev::ops

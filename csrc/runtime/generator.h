#pragma once

#include <ATen/core/Generator.h>

#include <cstdint>
#include <memory>

#include "kernels/random/xorwow.h"

namespace torch_ampdev::runtime {

// A generator's whole state, as on CUDA. The offset counts 32-bit words and is a multiple of 4.
struct PhiloxState {
  uint64_t seed;
  uint64_t offset;
};

// An index of -1 means the current device.
const at::Generator& default_generator(c10::DeviceIndex index);
at::Generator make_generator(c10::DeviceIndex index);

// The generators of the dropout between cuDNN's RNN layers. They take their seed from the default
// one, at their first use after that was seeded or given a state.
std::shared_ptr<kernels::XorwowThreads> rnn_dropout_generators(c10::Device device);
int rnn_dropout_generator_count();

// Returns the state, and moves the offset on by `words`, rounded up to a multiple of 4.
PhiloxState reserve_words(const at::Generator& generator, uint64_t words);

// A CPU generator for one op. It is a function of `generator`'s state, which moves on by 4.
at::Generator derive_cpu_generator(const at::Generator& generator);

}  // namespace torch_ampdev::runtime

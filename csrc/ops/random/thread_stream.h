// One GPU thread's random numbers in the order that cuRAND gives them, for the kernels whose
// threads draw as many as they turn out to need.
#pragma once

#include <ATen/core/PhiloxRNGEngine.h>

#include <cmath>
#include <numbers>
#include <optional>
#include <utility>

#include "kernels/random/random.h"

namespace torch_ampdev::ops {

class ThreadStream {
 public:
  ThreadStream(const kernels::Launch& launch, int64_t thread)
      : engine_(launch.seed, thread, launch.counter) {}

  uint32_t word() { return engine_(); }

  // In (0, 1].
  float uniform() { return kernels::unit_float(word()); }

  // Box-Muller: a pair of words gives the sine now, and the cosine at the next call.
  float normal() {
    if (cosine_) return *std::exchange(cosine_, std::nullopt);
    constexpr float kStep = 0x1p-32F * 2 * std::numbers::pi_v<float>;
    const float radius = std::sqrt(-2 * std::log(uniform()));
    const float angle = std::fma(static_cast<float>(word()), kStep, kStep / 2);
    cosine_ = radius * std::cos(angle);
    return radius * std::sin(angle);
  }

  // Only the sine, since no kernel draws two.
  double normal_double() {
    const double radius = std::sqrt(-2 * std::log(uniform_double()));
    return radius * std::sin(2 * std::numbers::pi * uniform_double());
  }

 private:
  double uniform_double() {
    const uint32_t low = word();
    return kernels::unit_double(low, word());
  }

  at::Philox4_32 engine_;
  std::optional<float> cosine_;
};

}  // namespace torch_ampdev::ops

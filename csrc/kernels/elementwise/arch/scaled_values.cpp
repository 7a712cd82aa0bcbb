#include <algorithm>

#include "kernels/arch/elements.h"
#include "kernels/arch/lane_math.h"
#include "kernels/elementwise/arch/fp8_casts.h"
#include "kernels/table.h"

namespace torch_ampdev::kernels::AMPDEV_ISA {
namespace {

template <typename Source, typename Target>
[[gnu::flatten]] void scale_and_convert(const Source* source, Target* target, int64_t count,
                                        float factor) {
  int64_t i = convert_whole_registers(source, target, count, factor);
  const auto scaled = [=](Floats x) { return scaled_for_cast<Source, Target>(x, factor); };
#pragma GCC unroll 2
  for (; i + kLanes <= count; i += kLanes) store(target + i, scaled(load(source + i)));
  if (i < count) store_partial(target + i, scaled(load_partial(source + i, count - i)), count - i);
}

template <typename T>
[[gnu::flatten]] Magnitude measure_values(const T* data, int64_t count) {
  // Compared as integers, magnitudes keep their order and NaN comes last.
  SignedWords largest = {};
  constexpr int kChains = 4;
  Floats squares[kChains] = {};
  const auto add = [&](Floats values, Floats& sum) {
    const SignedWords magnitude = SignedWords(values) & 0x7fffffff;
    largest = magnitude > largest ? magnitude : largest;
    sum = multiply_add(values, values, sum);
  };
  int64_t i = 0;
  for (; i + kChains * kLanes <= count; i += kChains * kLanes) {
    unroll<kChains>([&](int chain) { add(load(data + i + chain * kLanes), squares[chain]); });
  }
  for (; i < count; i += kLanes) add(load_up_to(data + i, count - i), squares[0]);

  int32_t amax = 0;
  unroll<kLanes>([&](int lane) { amax = std::max(amax, +largest[lane]); });
  return {std::bit_cast<float>(amax),
          reduce_sum(squares[0] + squares[1] + squares[2] + squares[3])};
}

}  // namespace

void scaled_cast(const void* source, Format source_format, void* target, Format target_format,
                 int64_t count, float factor) {
  with_element_type_or_fp8(source_format, [&]<typename Source>() {
    with_element_type_or_fp8(target_format, [&]<typename Target>() {
      scale_and_convert(static_cast<const Source*>(source), static_cast<Target*>(target), count,
                        factor);
    });
  });
}

Magnitude measure(const void* data, Format format, int64_t count) {
  return with_element_type_or_fp8(
      format, [&]<typename T>() { return measure_values(static_cast<const T*>(data), count); });
}

void adam_update(const AdamRule& given, AdamBlock& block, int64_t count) {
  const AdamRule rule = given;  // A copy cannot alias the block, so it stays in registers.
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats weight = load(block.weight + i);
    Floats gradient = load(block.gradient + i);
    if (rule.l2_penalty != 0) gradient += weight * rule.l2_penalty;
    const Floats mean = load(block.exp_avg + i) * rule.beta1 + gradient * rule.one_minus_beta1;
    const Floats square =
        load(block.exp_avg_sq + i) * rule.beta2 + gradient * rule.one_minus_beta2 * gradient;
    const Floats step =
        mean * rule.step_size / (square_root(square) * rule.root_correction + rule.eps);
    store(block.weight + i, weight * rule.weight_factor - step);
    store(block.exp_avg + i, mean);
    store(block.exp_avg_sq + i, square);
  }
}

}  // namespace torch_ampdev::kernels::AMPDEV_ISA

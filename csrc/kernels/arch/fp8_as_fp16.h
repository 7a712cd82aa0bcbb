#pragma once

// For loops whose speed is that of widening. FP8 becomes fp16 in a full register, which is two
// vectors' worth, and e4m3 leaves its factor of 256 to be applied once, to the sums.

#include <algorithm>
#include <array>

#include "kernels/arch/elements.h"

namespace torch_ampdev::kernels::AMPDEV_ISA {

using VectorPair = std::array<Floats, 2>;
inline constexpr int pair_lanes = 2 * lanes;

// What the loaded values must be multiplied by.
template <typename T>
inline constexpr float missing_scale = std::is_same_v<T, E4m3> ? e4m3_over_fp16 : 1;

template <typename T>
inline UnsignedShorts load_as_fp16(const T* source) {
  int8_t codes __attribute__((vector_size(pair_lanes)));
  std::memcpy(&codes, source, sizeof(codes));
#if defined(AMPDEV_ISA_AVX512)
  const auto extended = UnsignedShorts(_mm512_cvtepi8_epi16(__m256i(codes)));
#elif defined(AMPDEV_ISA_AVX2)
  const auto extended = UnsignedShorts(_mm256_cvtepi8_epi16(__m128i(codes)));
#else
  const auto extended = __builtin_convertvector(codes, UnsignedShorts);
#endif
  return std::is_same_v<T, E4m3> ? e4m3_as_fp16(extended) : extended << 8;
}

// Without a shuffle, a register of codes comes out as its even values and then its odd ones.
inline constexpr int split_group = 2 * pair_lanes;
using Codes = uint8_t __attribute__((vector_size(split_group)));

// Where each value of a group ends up.
constexpr int split_place(int index) { return index / 2 + index % 2 * pair_lanes; }

// Unless kKeepsNan, e4m3's NaN comes out as a number, which is a third less work.
template <typename T, bool kKeepsNan>
inline void split_as_fp16(Codes codes, Fp16* target) {
  const auto convert = [](UnsignedShorts in_high_bytes) {
    if constexpr (std::is_same_v<T, E5m2>) {
      return in_high_bytes & 0xff00;
    } else if constexpr (kKeepsNan) {
      return e4m3_as_fp16(UnsignedShorts(Shorts(in_high_bytes) >> 8));
    } else {
      return UnsignedShorts(Shorts(in_high_bytes) >> 1) & 0xbf80;
    }
  };
  const UnsignedShorts even = convert(UnsignedShorts(codes) << 8);
  const UnsignedShorts odd = convert(UnsignedShorts(codes));
  std::memcpy(target, &even, sizeof(even));
  std::memcpy(target + pair_lanes, &odd, sizeof(odd));
}

// Watches codes go by for e4m3's NaN.
class NanWatch {
 public:
  void see(Codes codes) {
    const Codes negated = codes | 0x80;
    largest_ = negated > largest_ ? negated : largest_;
  }
  bool has_seen_one() const {
    const auto words = std::bit_cast<std::array<uint64_t, split_group / 8>>(largest_ == 0xff);
    return std::ranges::any_of(words, [](uint64_t word) { return word != 0; });
  }

 private:
  Codes largest_ = {};
};

template <int Half>
inline HalfWords half_of(UnsignedShorts values) {
#if defined(AMPDEV_ISA_AVX512)
  return HalfWords(_mm512_maskz_extracti64x4_epi64(0xf, __m512i(values), Half));
#elif defined(AMPDEV_ISA_AVX2)
  return HalfWords(_mm256_extracti128_si256(__m256i(values), Half));
#else
  return std::bit_cast<std::array<HalfWords, 2>>(values)[Half];
#endif
}

template <typename T>
inline VectorPair load_pair(const T* source) {
  if constexpr (sizeof(T) == 1) {
    const UnsignedShorts bits = load_as_fp16(source);
    return {from_fp16(half_of<0>(bits)), from_fp16(half_of<1>(bits))};
  } else {
    return {load(source), load(source + lanes)};
  }
}

// Lanes past the `available` values are zero.
template <typename T>
inline VectorPair load_pair_up_to(const T* source, int64_t available) {
  if (available >= pair_lanes) return load_pair(source);
  constexpr float factor = 1 / missing_scale<T>;
  return {load_up_to(source, available) * factor,
          load_up_to(source + lanes, available - lanes) * factor};
}

// For sums of products with the values loaded here. `count` is a whole number of vectors.
template <typename T>
inline void restore_scale(float* sums, int64_t count) {
  if (missing_scale<T> == 1) return;
  for (int64_t i = 0; i < count; i += lanes) store(sums + i, load(sums + i) * missing_scale<T>);
}

}  // namespace torch_ampdev::kernels::AMPDEV_ISA

#pragma once

// For kernels that follow CUDA in rounding to fp16 or bf16 after every operation.

#include "kernels/arch/elements.h"

namespace torch_ampdev::kernels::AMPDEV_ISA {

// Rounds to T and back. A NaN must have no payload in the bits that T drops, which holds for the
// results of arithmetic on values of T.
template <typename T>
inline Floats rounded(Floats values) {
  if constexpr (std::is_same_v<T, Bf16>) {
    return Floats(round_off<16>(Words(values)) << 16);
  } else {
    return widen<T>(narrow<T>(values));
  }
}

template <typename T>
inline float widen_one(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return value;
  } else if constexpr (std::is_same_v<T, Bf16>) {
    return std::bit_cast<float>(static_cast<uint32_t>(value) << 16);
  } else {
#if defined(AMPDEV_ISA_AVX512) || defined(AMPDEV_ISA_AVX2)
    return _cvtsh_ss(static_cast<uint16_t>(value));
#else
    return from_fp16(HalfWords{static_cast<uint16_t>(value)})[0];
#endif
  }
}

template <typename T>
inline T narrow_one(float value) {
  if constexpr (std::is_same_v<T, float>) {
    return value;
  } else if constexpr (std::is_same_v<T, Bf16>) {
    return T(value == value ? round_off<16>(std::bit_cast<uint32_t>(value)) : kBf16Nan);
  } else {
#if defined(AMPDEV_ISA_AVX512) || defined(AMPDEV_ISA_AVX2)
    return T(_mm_extract_epi16(_mm_cvtps_ph(_mm_set1_ps(value), _MM_FROUND_TO_NEAREST_INT), 0));
#else
    return T(to_fp16(broadcast(value))[0]);
#endif
  }
}

// What an atomic add does.
template <typename T>
inline void add_and_round(T& sum, float value) {
  sum = narrow_one<T>(widen_one(sum) + value);
}

}  // namespace torch_ampdev::kernels::AMPDEV_ISA

#pragma once

// Unscaled casts from fp16 and bf16 to FP8, with to_fp8()'s bits. Most of the work is done in
// 16-bit lanes, twice as many at a time, which is what it takes to keep up with a copy.

#include "kernels/arch/elements.h"

namespace torch_ampdev::kernels::AMPDEV_ISA {

using TwiceTheBytes = uint8_t __attribute__((vector_size(2 * lanes)));

// The codes of magnitudes that are not NaN, in the low bytes.
template <typename Source, typename Target>
inline Shorts fp8_codes(Shorts magnitude) {
  constexpr bool is_fp16 = std::is_same_v<Source, Fp16>, is_e4m3 = std::is_same_v<Target, E4m3>;
  constexpr int wide_bits = is_fp16 ? 10 : 7, bias = is_fp16 ? 15 : 127;
  constexpr int narrow_bits = is_e4m3 ? 3 : 2;
  // 448 is 1.75 * 2^8, and 2^16 rounds to e5m2's inf.
  constexpr int16_t limit =
      is_e4m3 ? ((bias + 8) * 4 + 3) << (wide_bits - 2) : (bias + 16) << wide_bits;
  const Shorts ceiling = Shorts{} + limit;
  const Shorts clamped = magnitude < ceiling ? magnitude : ceiling;
  if constexpr (is_fp16 && !is_e4m3) {
    return (clamped + 0x7f + ((clamped >> 8) & 1)) >> 8;
  } else {
    constexpr int16_t lowest = bias - (is_e4m3 ? 6 : 14);
    const Shorts floor = Shorts{} + lowest, own_exponent = clamped >> wide_bits;
    const Shorts exponent = own_exponent > floor ? own_exponent : floor;
    // As in to_fp8(), adding a larger float rounds. Both keep the source's bias, which cancels.
    const Words rounders = Words((exponent + int16_t{23 - narrow_bits}) << 7);
    const Words pairs = Words(clamped);
    constexpr int shift = wide_bits - 7;
    const Floats even = Floats(pairs << 16 >> shift) + Floats(rounders << 16);
    const Floats odd = Floats((pairs & 0xffff0000) >> shift) + Floats(rounders & 0xffff0000);
    const Shorts mantissa = Shorts((Words(even) & 0xffff) | Words(odd) << 16);
    return mantissa + ((exponent - lowest) << narrow_bits);
  }
}

// Converts as many values as fill whole vectors, and returns how many that is.
template <typename Source, typename Target>
inline int64_t narrow_whole_vectors(const Source* source, Target* target, int64_t count) {
  constexpr int16_t infinity = std::is_same_v<Source, Fp16> ? 0x7c00 : 0x7f80;
  int64_t i = 0;
#pragma GCC unroll 2
  for (; i + 2 * lanes <= count; i += 2 * lanes) {
    Shorts bits;
    std::memcpy(&bits, source + i, sizeof(bits));
    const Shorts magnitude = bits & 0x7fff;
    const Shorts nan = (magnitude > infinity) & 0x7f;
    const Shorts sign = Shorts(UnsignedShorts(bits ^ magnitude) >> 8);
    const Shorts codes = fp8_codes<Source, Target>(magnitude) | nan | sign;
    const TwiceTheBytes bytes = __builtin_convertvector(codes, TwiceTheBytes);
    std::memcpy(target + i, &bytes, sizeof(bytes));
  }
  return i;
}

}  // namespace torch_ampdev::kernels::AMPDEV_ISA

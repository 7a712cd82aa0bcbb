#pragma once

// Casts to and from FP8 that give convert_fp8.h's values. They work in narrower lanes, and so on
// more values at a time, which is what it takes to keep up with a copy.

#include <cmath>

#include "kernels/address.h"
#include "kernels/arch/elements.h"
#include "kernels/elementwise/arch/narrow_lanes.h"

namespace torch_ampdev::kernels::AMPDEV_ISA {

struct BitFields {
  int16_t mantissa_bits;
  int16_t bias;
  int16_t first_non_finite;  // Of the magnitudes.
};

template <typename T>
inline constexpr BitFields kFieldsOf = std::is_same_v<T, Fp16>   ? BitFields{10, 15, 0x7c00}
                                       : std::is_same_v<T, Bf16> ? BitFields{7, 127, 0x7f80}
                                       : std::is_same_v<T, E4m3> ? BitFields{3, 7, 0x7f}
                                                                 : BitFields{2, 15, 0x7c};

// Where overflow ends: e4m3's largest value, or e5m2's inf.
template <typename Fp8>
inline constexpr uint8_t kLargestCode = std::is_same_v<Fp8, E4m3> ? 0x7e : 0x7c;

// A GPU goes through fp32, and widens every fp16 NaN to the same one.
template <typename Source, typename Target>
inline constexpr bool kDropsSignOfNan = std::is_same_v<Source, Fp16> && sizeof(Target) == 1;

template <typename Source, typename Target>
inline Floats scaled_for_cast(Floats values, float factor) {
  if constexpr (kDropsSignOfNan<Source, Target>) values = values == values ? values : NAN;
  return values * factor;
}

// With this much work between loads, the hardware prefetcher does not run far enough ahead.
// Unless it is inlined early, GCC takes it for a function without effect and drops the call.
template <int Count, typename T>
[[gnu::always_inline]] inline void prefetch_ahead(const T* values) {
  for (size_t offset = 0; offset < Count * sizeof(T); offset += kCacheLineBytes) {
    __builtin_prefetch(reinterpret_cast<const std::byte*>(values) + 2048 + offset);
  }
}

// Fills a register of codes. Its two halves go through each stage together, since one alone is a
// long chain that leaves the vector unit half idle.
template <typename Wide, typename Fp8>
inline void store_as_fp8(const Wide* source, Fp8* target) {
  constexpr BitFields kWide = kFieldsOf<Wide>, kNarrow = kFieldsOf<Fp8>;
  Shorts bits[2], codes[2];
  unroll<2>([&](int i) { std::memcpy(&bits[i], source + i * kPairLanes, sizeof(Shorts)); });
  unroll<2>([&](int i) { codes[i] = bits[i] & 0x7fff; });
  if constexpr (kWide.bias == kNarrow.bias) {
    unroll<2>([&](int i) { codes[i] = Shorts(round_off<8>(UnsignedShorts(codes[i]))); });
  } else {
    // A factor from the table lines a subnormal's mantissa up with a normal one's, losing no bit.
    static constexpr ByteTable kFactors = {0, 1, 2, 4, 8, 16};
    constexpr int16_t kFirstNormal = kWide.bias - kNarrow.bias + 1;
    constexpr int16_t kLastZero = kFirstNormal - kNarrow.mantissa_bits - 2;
    constexpr int16_t kOne = 1 << kWide.mantissa_bits;
    Shorts exponents[2], held[2];
    unroll<2>([&](int i) { exponents[i] = clamp_min(codes[i] >> kWide.mantissa_bits, kLastZero); });
    unroll<2>([&](int i) { held[i] = clamp_max(exponents[i], kFirstNormal); });
    unroll<2>([&](int i) {
      codes[i] = ((codes[i] & int16_t{kOne - 1}) | kOne) * look_up(kFactors, held[i] - kLastZero);
      exponents[i] = (exponents[i] - held[i]) << kNarrow.mantissa_bits;
    });
    unroll<2>([&](int i) {
      codes[i] =
          Shorts(round_off<kWide.mantissa_bits + 1>(UnsignedShorts(codes[i]))) + exponents[i];
    });
  }
  const auto is_nan = [&](int i) { return (bits[i] & 0x7fff) > kWide.first_non_finite; };
  const Codes nans = saturate_to_bytes(is_nan(0), is_nan(1));
  const Codes magnitudes =
      clamp_max(saturate_to_bytes(codes[0], codes[1]), kLargestCode<Fp8>) | (nans & 0x7f);
  const Codes signs = saturate_to_bytes(bits[0], bits[1]) & 0x80;
  const Codes bytes = in_order(magnitudes | (kDropsSignOfNan<Wide, Fp8> ? signs & ~nans : signs));
  std::memcpy(target, &bytes, sizeof(bytes));
  prefetch_ahead<sizeof(Codes)>(target);
}

// Truncates to bf16, and sets the last bit if anything was cut off. Rounding that to FP8 gives what
// rounding the fp32 value would.
inline Shorts round_to_odd_bf16(Floats first, Floats second) {
  const auto mark = [](Floats values) {
    return Shorts(Words(values) | ((Words(values) & 0xffff) + 0xffff));
  };
  constexpr auto high_half = [](int lane) { return 2 * lane + 1; };
  return shuffle<high_half>(mark(first), mark(second));
}

template <typename Fp8, typename Wide>
inline Shorts load_in_16_bits(const Fp8* source) {
  constexpr BitFields kWide = kFieldsOf<Wide>, kNarrow = kFieldsOf<Fp8>;
  const Shorts codes = load_sign_extended(source);
  if constexpr (kWide.bias == kNarrow.bias) {
    return codes << 8;
  } else {
    // How far each subnormal's code lies above the one that it would have as a normal number.
    static constexpr ByteTable kExcess =
        std::is_same_v<Fp8, E4m3> ? ByteTable{0, 17, 10, 7, 4, 3, 2, 1} : ByteTable{0, 5, 2, 1};
    constexpr int16_t kBias = (kWide.bias - kNarrow.bias) << kWide.mantissa_bits;
    const Shorts magnitudes = codes & 0x7f;
    const Shorts normal = magnitudes - look_up(kExcess, clamp_max(magnitudes, int8_t{8}));
    const Shorts finite = (normal << (kWide.mantissa_bits - kNarrow.mantissa_bits)) + kBias;
    const Shorts non_finite = (magnitudes >= kNarrow.first_non_finite) & kWide.first_non_finite;
    return (magnitudes == 0 ? 0 : finite) | non_finite | (codes & int16_t{-0x8000});
  }
}

// One FP8 format from the other. A table covers the values that are subnormal in e4m3.
template <typename Source, typename Target>
inline void convert_between_fp8(const Source* source, Target* target) {
  Codes codes;
  std::memcpy(&codes, source, sizeof(codes));
  const Codes magnitudes = codes & 0x7f;
  const SignedCodes ordered = SignedCodes(magnitudes);
  constexpr uint8_t kBias = (kFieldsOf<E5m2>.bias - kFieldsOf<E4m3>.bias) << 2;
  Codes result;
  if constexpr (std::is_same_v<Source, E4m3>) {
    static constexpr ByteTable kSubnormals = {0, 24, 28, 30, 32, 33, 34, 35};
    const Codes normal = ((magnitudes + (magnitudes >> 1 & 1)) >> 1) + kBias;
    result = (ordered < 8 ? look_up(kSubnormals, magnitudes & 7) : normal) | Codes(ordered == 0x7f);
  } else {
    constexpr uint8_t kLastZero = 20;
    static constexpr ByteTable kSubnormals = {0, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 4, 4, 5, 6, 7};
    const Codes normal = (magnitudes - kBias) + (magnitudes - kBias);
    const Codes finite = ordered < int8_t{kLastZero + 16}
                             ? look_up(kSubnormals, (magnitudes - kLastZero) & 0x8f)
                             : clamp_max(normal, kLargestCode<E4m3>);
    result = finite | Codes(ordered > int8_t{kFieldsOf<E5m2>.first_non_finite});
  }
  result = (result & 0x7f) | (codes ^ magnitudes);
  std::memcpy(target, &result, sizeof(result));
}

// Converts the values that fill whole registers and returns their number: 0 without a fast path.
template <typename Source, typename Target>
inline int64_t convert_whole_registers(const Source* source, Target* target, int64_t count,
                                       float factor) {
  const auto for_each_register = [&](int64_t values, const auto& convert) {
    const int64_t whole = count / values * values;
    for (int64_t i = 0; i < whole; i += values) convert(i);
    return whole;
  };
  if constexpr (sizeof(Source) == 1 && sizeof(Target) == 1) {
    if (factor != 1 || std::is_same_v<Source, Target>) return 0;
    return for_each_register(sizeof(Codes),
                             [&](int64_t i) { convert_between_fp8(source + i, target + i); });
  } else if constexpr (sizeof(Target) == 1) {
    if constexpr (sizeof(Source) == 2) {
      if (factor == 1) {
        return for_each_register(sizeof(Codes), [&](int64_t i) {
          prefetch_ahead<sizeof(Codes)>(source + i);
          store_as_fp8(source + i, target + i);
        });
      }
    }
    // Each register is cut to bf16 a turn before it goes on to FP8. That shortens the dependency
    // chain, and keeps the loads coming evenly.
    constexpr int64_t kValues = sizeof(Codes);
    alignas(Shorts) Bf16 cut[2][kValues];
    Bf16 *filling = cut[0], *ready = cut[1];
    const int64_t whole = for_each_register(kValues, [&](int64_t first) {
      prefetch_ahead<kValues>(source + first);
      unroll<2>([&](int half) {
        const Source* const values = source + first + half * kPairLanes;
        const Shorts bits =
            round_to_odd_bf16(scaled_for_cast<Source, Target>(load(values), factor),
                              scaled_for_cast<Source, Target>(load(values + kLanes), factor));
        std::memcpy(filling + half * kPairLanes, &bits, sizeof(bits));
      });
      if (first > 0) store_as_fp8(ready, target + first - kValues);
      std::swap(filling, ready);
    });
    if (whole > 0) store_as_fp8(ready, target + whole - kValues);
    return whole;
  } else if constexpr (sizeof(Source) == 1 && sizeof(Target) == 2) {
    if (factor != 1) return 0;
    return for_each_register(kPairLanes, [&](int64_t i) {
      const Shorts bits = load_in_16_bits<Source, Target>(source + i);
      std::memcpy(target + i, &bits, sizeof(bits));
    });
  } else {
    return 0;
  }
}

}  // namespace torch_ampdev::kernels::AMPDEV_ISA

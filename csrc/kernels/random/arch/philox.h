#pragma once

// Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3") over vectors.

#include <array>

#include "kernels/arch/vector.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace torch_ampdev::kernels::AMPDEV_ISA {

template <int kRounds>
class PhiloxOfRounds {
 public:
  explicit PhiloxOfRounds(uint64_t seed) {
    for (uint32_t round = 0; round < kRounds; ++round) {
      keys_[round][0] = Wide(Words{} + (static_cast<uint32_t>(seed) + round * 0x9e3779b9));
      keys_[round][1] = Wide(Words{} + (static_cast<uint32_t>(seed >> 32) + round * 0xbb67ae85));
    }
  }

  // Lane i of result w is word w at the 128-bit counter (counter, first_thread + i). In cuRAND's
  // terms those are the offset divided by 4, and the subsequence.
  [[gnu::always_inline]] std::array<Words, 4> draw(uint64_t counter, uint64_t first_thread) const {
    const Wide counters = Wide{} + counter, threads = even_lanes() + first_thread;
    return finish(start(counters, threads), start(counters, threads + 1));
  }

  // The same, at (first_counter + i, 0).
  [[gnu::always_inline]] std::array<Words, 4> draw_in_sequence(uint64_t first_counter) const {
    const Wide counters = even_lanes() + first_counter;
    return finish(start(counters, Wide{}), start(counters + 1, Wide{}));
  }

  // The same, at (counter + counter_steps[i], thread + thread_steps[i]).
  [[gnu::always_inline]] std::array<Words, 4> draw(uint64_t counter, Words counter_steps,
                                                   uint64_t thread, Words thread_steps) const {
    const Wide counters = Wide(counter_steps), threads = Wide(thread_steps);
    return finish(start((counters & 0xffffffff) + counter, (threads & 0xffffffff) + thread),
                  start((counters >> 32) + counter, (threads >> 32) + thread));
  }

 private:
  // A word in the low half of each 64-bit lane, which is where the widening multiply reads it. The
  // high halves may hold anything, so the rounds need no shuffles.
  using Wide = uint64_t __attribute__((vector_size(4 * kLanes)));
  using State = std::array<Wide, 4>;

  static Wide even_lanes() {
    Wide numbers = {};
    unroll<kLanes / 2>([&](int lane) { numbers[lane] = 2 * lane; });
    return numbers;
  }

  static State start(Wide counters, Wide threads) {
    return {counters, counters >> 32, threads, threads >> 32};
  }

  [[gnu::always_inline]] std::array<Words, 4> finish(State even, State odd) const {
    unroll<kRounds>([&](int round) __attribute__((always_inline)) {
      even = mix(even, round);
      odd = mix(odd, round);
    });
    return {merge(even[0], odd[0]), merge(even[1], odd[1]), merge(even[2], odd[2]),
            merge(even[3], odd[3])};
  }

  static Wide multiply(Wide words, uint32_t factor) {
#if defined(AMPDEV_ISA_AVX512)
    return Wide(_mm512_maskz_mul_epu32(0xff, __m512i(words), _mm512_set1_epi64(factor)));
#elif defined(AMPDEV_ISA_AVX2)
    return Wide(_mm256_mul_epu32(__m256i(words), _mm256_set1_epi64x(factor)));
#elif defined(__SSE2__)
    return Wide(_mm_mul_epu32(__m128i(words), _mm_set1_epi64x(factor)));
#elif defined(__aarch64__)
    return Wide(vmull_n_u32(vmovn_u64(uint64x2_t(words)), factor));
#else
    return (words & 0xffffffff) * factor;
#endif
  }

  [[gnu::always_inline]] State mix(const State& state, int round) const {
    const Wide first = multiply(state[0], 0xd2511f53);
    const Wide second = multiply(state[2], 0xcd9e8d57);
    return {(second >> 32) ^ (state[1] ^ keys_[round][0]), second,
            (first >> 32) ^ (state[3] ^ keys_[round][1]), first};
  }

  static Words merge(Wide even, Wide odd) {
    constexpr auto alternate = [](int lane) { return lane % 2 == 0 ? lane : kLanes + lane; };
    return Words(shuffle<alternate>(Floats(even), Floats(odd << 32)));
  }

  Wide keys_[kRounds][2];
};

using Philox = PhiloxOfRounds<10>;

}  // namespace torch_ampdev::kernels::AMPDEV_ISA

#include "kernels/random/xorwow.h"

#include <algorithm>
#include <bit>

namespace torch_ampdev::kernels {
namespace {

using XorwowRegister = XorwowThreads::Register;
// A linear map over bits, as the image of each one.
using XorwowJump = std::array<XorwowRegister, 160>;

XorwowRegister shifted_once(const XorwowRegister& r) {
  const uint32_t oldest = r[0] ^ (r[0] >> 2);
  return {r[1], r[2], r[3], r[4], r[4] ^ (r[4] << 4) ^ oldest ^ (oldest << 1)};
}

XorwowRegister jumped(const XorwowJump& jump, const XorwowRegister& from) {
  XorwowRegister to{};
  for (size_t word = 0; word < from.size(); ++word) {
    for (uint32_t bits = from[word]; bits != 0; bits &= bits - 1) {
      const XorwowRegister& image = jump[32 * word + static_cast<size_t>(std::countr_zero(bits))];
      for (size_t i = 0; i < to.size(); ++i) to[i] ^= image[i];
    }
  }
  return to;
}

// Subsequences are 2^67 draws apart.
XorwowJump jump_to_next_subsequence() {
  XorwowJump jump{};
  for (size_t bit = 0; bit < jump.size(); ++bit) {
    jump[bit][bit / 32] = 1u << bit % 32;
    jump[bit] = shifted_once(jump[bit]);
  }
  for (int squarings = 0; squarings < 67; ++squarings) {
    const XorwowJump half = jump;
    for (XorwowRegister& image : jump) image = jumped(half, image);
  }
  return jump;
}

}  // namespace

XorwowThreads::XorwowThreads(uint64_t seed, size_t threads) : threads_(threads) {
  // Marsaglia's starting values, stirred with the seed's halves by cuRAND's constants.
  const uint32_t low = 1099087573u * (static_cast<uint32_t>(seed) ^ 0xaad26b49u);
  const uint32_t high = 2591861531u * (static_cast<uint32_t>(seed >> 32) ^ 0xf7dcefddu);
  next_thread_ = {
      {123456789u + low, 362436069u ^ low, 521288629u + high, 88675123u ^ high, 5783321u + low},
      6615241u + low + high};
}

void XorwowThreads::draw_mask(std::span<bool> kept, float chance) {
  static const XorwowJump kNextSubsequence = jump_to_next_subsequence();
  const std::lock_guard lock(mutex_);
  while (states_.size() < std::min(kept.size(), threads_)) {
    states_.push_back(next_thread_);
    next_thread_.shifted = jumped(kNextSubsequence, next_thread_.shifted);
  }
  size_t thread = 0;
  for (bool& is_kept : kept) {
    State& state = states_[thread];
    state = {shifted_once(state.shifted), state.counter + 362437u};
    is_kept = static_cast<float>(state.shifted[4] + state.counter) * 0x1p-32f + 0x1p-33f > chance;
    if (++thread == threads_) thread = 0;
  }
}

}  // namespace torch_ampdev::kernels

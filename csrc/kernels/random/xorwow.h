#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

namespace torch_ampdev::kernels {

// A grid of threads with a cuRAND XORWOW generator each, as cuDNN keeps for dropout. Thread i has
// the seed's subsequence i.
class XorwowThreads {
 public:
  using Register = std::array<uint32_t, 5>;

  XorwowThreads(uint64_t seed, size_t threads);

  // Element i is kept if the next uniform number of thread i % threads exceeds `chance`.
  void draw_mask(std::span<bool> kept, float chance);

 private:
  struct State {
    Register shifted;
    uint32_t counter;
  };

  std::mutex mutex_;
  const size_t threads_;
  // Of the threads that have drawn. A test that seeds often pays only for those.
  std::vector<State> states_;
  State next_thread_;
};

}  // namespace torch_ampdev::kernels

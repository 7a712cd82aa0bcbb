#pragma once

#include "kernels/attention/arch/attention_rows.h"
#include "kernels/random/arch/philox.h"

namespace torch_ampdev::kernels::AMPDEV_ISA {

// Which weights of a row dropout keeps. Flash attention and cuDNN draw for 16 queries at once, so
// rows are cheapest in order.
class DropoutMask {
 public:
  explicit DropoutMask(const Attention& problem)
      : problem_(problem), philox_(problem.dropout.seed), short_philox_(problem.dropout.seed) {}

  bool drops() const { return problem_.dropout.stream != DropoutStream::none; }

  // A byte of 0 or 1 for each key, readable up to a whole number of vectors.
  const uint8_t* draw(Place query, KeyRange keys);

 private:
  static constexpr int64_t kBandRows = 16;

  // The weights of 16 queries and a step of keys.
  struct Band {
    int64_t head = -1;  // Counted over the whole batch.
    int64_t index = 0;
    int64_t first_key = 0;

    bool operator==(const Band&) const = default;
  };

  const uint8_t* draw_as_efficient(Place query, KeyRange keys);
  void draw_as_flash(int64_t keys);
  void draw_as_cudnn(int64_t keys);

  const Attention& problem_;
  Philox philox_;
  PhiloxOfRounds<7> short_philox_;
  Band band_;
  alignas(Words) uint8_t kept_[kBandRows * kKeyStep] = {};
};

}  // namespace torch_ampdev::kernels::AMPDEV_ISA

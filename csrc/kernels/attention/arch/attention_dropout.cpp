#include "kernels/attention/arch/attention_dropout.h"

namespace torch_ampdev::kernels::AMPDEV_ISA {
namespace {

using WordBytes = uint8_t __attribute__((vector_size(4 * kLanes)));
using LaneBytes = uint8_t __attribute__((vector_size(kLanes)));

Words numbers_from(int64_t first) {
  Words numbers = {};
  unroll<kLanes>([&](int lane) { numbers[lane] = lane; });
  return numbers + static_cast<uint32_t>(first);
}

// Both kernels deal their draws out eight keys at a time. Copies the bytes of `source`, which are
// those from `first` on, to where each run of eight is `stride` after the last.
template <typename Vector>
void store_in_eights(uint8_t* target, int64_t stride, int64_t first, Vector source) {
  constexpr int kRun = std::min<int>(8, sizeof(Vector));
  unroll<sizeof(Vector) / kRun>([&](int run) {
    std::memcpy(target + (first / 8 + run) * stride + first % 8,
                reinterpret_cast<const uint8_t*>(&source) + run * kRun, kRun);
  });
}

}  // namespace

const uint8_t* DropoutMask::draw(Place query, KeyRange keys) {
  const DropoutStream stream = problem_.dropout.stream;
  if (stream == DropoutStream::efficient) return draw_as_efficient(query, keys);
  const bool is_flash = stream == DropoutStream::flash;
  const Band band = {query.batch * problem_.heads + query.head, query.row / kBandRows, keys.first};
  if (band != band_) {
    band_ = band;
    // Under a causal mask, the band's later rows see more keys than this one.
    const int64_t end = end_of_visible(problem_, band.index * kBandRows, kBandRows);
    const int64_t count = std::min(kKeyStep, end - keys.first);
    is_flash ? draw_as_flash(count) : draw_as_cudnn(count);
  }
  const int64_t row = query.row % kBandRows;
  return kept_ + (is_flash ? row : row / 8 * 2 + row % 2) * kKeyStep;
}

// The weight at row-major position i takes word i after the offset.
const uint8_t* DropoutMask::draw_as_efficient(Place query, KeyRange keys) {
  const uint64_t row = index_of(problem_, query, problem_.queries);
  const uint64_t word = problem_.dropout.offset + row * problem_.keys + keys.first;
  const int64_t skipped = word % 4;
  const uint32_t threshold = problem_.dropout.threshold;
  for (int64_t i = 0; 4 * i < skipped + keys.count; i += kLanes) {
    const std::array<Words, 4> drawn = philox_.draw_in_sequence(word / 4 + i);
    Words bytes = {};
    unroll<4>([&](int w) { bytes |= Words(drawn[w] >= threshold) & (1U << 8 * w); });
    std::memcpy(kept_ + 4 * i, &bytes, sizeof(bytes));
  }
  return kept_ + skipped;
}

// A warp's 32 threads draw a byte for each of 16 x 32 weights. Word w of thread t is for keys
// 8 w + 2 (t % 4) and the next: its low half for row t / 4, and its high half for eight rows on.
void DropoutMask::draw_as_flash(int64_t keys) {
  const uint64_t counter = problem_.dropout.offset + 32 * band_.head;
  const auto threshold = static_cast<uint8_t>(problem_.dropout.threshold);
  for (int64_t key = 0; key < keys; key += 32) {
    const uint64_t subsequence = band_.index + ((band_.first_key + key) / 32 << 32);
    for (int64_t thread = 0; thread < 32; thread += kLanes) {
      const auto drawn = short_philox_.draw(counter, numbers_from(thread), subsequence, Words{});
      unroll<4>([&](int w) {
        const Words kept = Words(WordBytes(drawn[w]) <= threshold) & 0x01010101U;
        unroll<2>([&](int half) {
          store_in_eights(kept_ + 8 * half * kKeyStep + key + 8 * w, kKeyStep, 2 * thread,
                          __builtin_convertvector(kept >> 16 * half, HalfWords));
        });
      });
    }
  }
}

// Eight draws of eight 16-bit numbers serve 16 x 16 weights, so among each eight rows the even ones
// share a mask, as do the odd. Half h of word w of draw d is for key 8 (w % 2) + d, in the rows
// from 8 (w / 2) whose parity is h. Only those four rows are stored.
void DropoutMask::draw_as_cudnn(int64_t keys) {
  const uint64_t counter = problem_.dropout.offset / 4 + 8 * band_.head;
  const auto bands = static_cast<uint32_t>(divide_up(problem_.queries, kBandRows));
  const uint64_t subsequence = band_.index + band_.first_key / 16 * bands;
  const auto threshold = static_cast<int32_t>(problem_.dropout.threshold);
  for (int64_t first = 0; first < 8 * divide_up(keys, 16); first += kLanes) {
    const Words draws = numbers_from(first);
    const auto drawn = short_philox_.draw(counter, draws % 8, subsequence, draws / 8 * bands);
    unroll<4>([&](int w) {
      unroll<2>([&](int half) {
        const SignedWords kept = SignedWords(drawn[w] >> 16 * half & 0xffff) <= threshold;
        store_in_eights(kept_ + (w / 2 * 2 + half) * kKeyStep + w % 2 * 8, 16, first,
                        __builtin_convertvector(kept & 1, LaneBytes));
      });
    });
  }
}

}  // namespace torch_ampdev::kernels::AMPDEV_ISA

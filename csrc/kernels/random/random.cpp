#include "kernels/random/random.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/address.h"
#include "kernels/integer.h"
#include "kernels/table.h"

namespace torch_ampdev::kernels {
namespace {

// About ten microseconds of work, which repays waking a thread.
constexpr int64_t kMinTilesPerThread = 16;

// Stores value(words, thread, run) in each element. A spread's width must be 1.
template <typename T, typename Value>
void draw_each(const Launch& launch, Spread spread, T* target, int64_t count, const Value& value) {
  for_each_tile(launch, spread, count, [&](const RandomTile& tile, int64_t first) {
    TileWords words;
    draw_words(tile, words);
    for (int64_t run = 0; run < spread.runs; ++run) {
      const int64_t start = first + run * launch.threads;
      const int64_t length = std::min(tile.threads, count - start);
      for (int64_t t = 0; t < length; ++t) target[start + t] = value(words, t, run);
    }
  });
}

double unit_of_pair(const TileWords& words, int64_t thread, int64_t pair) {
  return unit_double(words[2 * pair][thread], words[2 * pair + 1][thread]);
}

double draw_double(const Distribution& distribution, const TileWords& words, int64_t thread,
                   int64_t pair) {
  const auto& [kind, location, scale, limit] = distribution;
  const double unit = unit_of_pair(words, thread, pair);
  switch (kind) {
    case Distribution::Kind::unit:
      break;
    case Distribution::Kind::uniform: {
      const double value = std::fma(unit, scale, location);
      return value == limit ? location : value;
    }
    case Distribution::Kind::normal: {
      const double radius = std::sqrt(-2 * std::log(unit_of_pair(words, thread, 0)));
      const double angle = 2 * std::numbers::pi * unit_of_pair(words, thread, 1);
      return std::fma(radius * (pair == 0 ? std::sin(angle) : std::cos(angle)), scale, location);
    }
    case Distribution::Kind::exponential: {
      constexpr double kGap = std::numeric_limits<double>::epsilon() / 2;
      return scale * (unit >= 1 - kGap ? -kGap : std::log(unit));
    }
    case Distribution::Kind::bernoulli:
      return unit < limit;
  }
  return unit;
}

}  // namespace

void for_each_tile(const Launch& launch, Spread spread, int64_t count,
                   const std::function<void(const RandomTile&, int64_t)>& body) {
  const int64_t per_round = launch.threads * spread.runs * spread.width;
  const int64_t tiles_per_round = launch.threads / kTileThreads;
  const int64_t tiles =
      count / per_round * tiles_per_round +
      std::min(tiles_per_round, divide_up(count % per_round, kTileThreads * spread.width));
  const int64_t draws_per_round = divide_up(spread.width, 4);
  at::parallel_for(0, tiles, kMinTilesPerThread, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t round = index / tiles_per_round;
      const int64_t thread = index % tiles_per_round * kTileThreads;
      const int64_t first = round * per_round + thread * spread.width;
      body({launch.seed, launch.counter + round * draws_per_round, static_cast<uint64_t>(thread),
            std::min(kTileThreads, divide_up(count - first, spread.width))},
           first);
    }
  });
}

void draw_words(const RandomTile& tile, TileWords& words) {
  active_kernels().draw_words(tile, words);
}

void draw_reals(const Launch& launch, const Distribution& distribution, void* target, Format format,
                int64_t count) {
  if (format == Format::fp64) {
    return draw_each(launch, kTwoPairsApart, static_cast<double*>(target), count,
                     [&](const TileWords& words, int64_t thread, int64_t pair) {
                       return draw_double(distribution, words, thread, pair);
                     });
  }
  const KernelTable& kernels = active_kernels();
  for_each_tile(launch, kFourWordsApart, count, [&](const RandomTile& tile, int64_t first) {
    kernels.draw_floats(tile, distribution, element_at(target, first, format), format,
                        count - first, launch.threads);
  });
}

void draw_integers(const Launch& launch, Spread spread, int64_t base, uint64_t range, void* target,
                   int64_t element_bytes, int64_t count) {
  const bool takes_pairs = spread.runs == kTwoPairsApart.runs;
  const auto value = [=](const TileWords& words, int64_t t, int64_t run) {
    const uint64_t bits =
        takes_pairs ? uint64_t{words[2 * run][t]} << 32 | words[2 * run + 1][t] : words[run][t];
    return (range == 0 ? bits : bits % range) + static_cast<uint64_t>(base);
  };
  switch (element_bytes) {
    case 1:
      return draw_each(launch, spread, static_cast<uint8_t*>(target), count, value);
    case 2:
      return draw_each(launch, spread, static_cast<uint16_t*>(target), count, value);
    case 4:
      return draw_each(launch, spread, static_cast<uint32_t*>(target), count, value);
    default:
      return draw_each(launch, spread, static_cast<uint64_t*>(target), count, value);
  }
}

}  // namespace torch_ampdev::kernels

// The random ops whose CUDA kernels have a launch of their own: bernoulli with a tensor of
// probabilities, multinomial and randperm. Where CUDA asserts on the device, these raise.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/native/TensorFactories.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "kernels/integer.h"
#include "ops/copy.h"
#include "ops/indexing/sorting.h"
#include "ops/pointwise/scan.h"
#include "ops/random/thread_stream.h"
#include "ops/random/threads.h"

namespace torch_ampdev::ops {
namespace {

// CUDA_tensor_apply2 swaps two dimensions if that suits one tensor's strides and harms neither's.
at::DimVector pointwise_apply_order(const Tensor& a, const Tensor& b) {
  at::DimVector order(a.dim());
  std::iota(order.begin(), order.end(), 0);
  for (size_t i = 0; i < order.size(); ++i) {
    for (size_t j = i + 1; j < order.size(); ++j) {
      if (a.size(order[i]) == 1 || a.size(order[j]) == 1) continue;
      const int64_t a_gain = a.stride(order[j]) - a.stride(order[i]);
      const int64_t b_gain = b.stride(order[j]) - b.stride(order[i]);
      if (a_gain >= 0 && b_gain >= 0 && a_gain + b_gain > 0) std::swap(order[i], order[j]);
    }
  }
  return order;
}

// Each thread draws once, for four adjacent elements.
template <typename Real>
void draw_trials(const at::Generator& generator, const Real* p, bool* outcomes, int64_t count) {
  const auto launch = launch_threads(generator, kernels::divide_up(count, 4), /*words=*/10);
  kernels::for_each_tile(launch, {1, 4}, count, [&](const auto& tile, int64_t first) {
    kernels::TileWords words;
    kernels::draw_words(tile, words);
    const int64_t length = std::min(4 * tile.threads, count - first);
    for (int64_t i = 0; i < length; ++i) {
      outcomes[first + i] = kernels::unit_float(words[i % 4][i / 4]) <= p[first + i];
    }
  });
}

Tensor bernoulli_each(const Call& call, const Tensor& self, const Tensor& p) {
  if (self.numel() == 0) return self;
  at::assert_no_internal_overlap(self);
  TORCH_CHECK(p.is_floating_point(), "expected probabilities tensor to have floating type, got ",
              p.scalar_type());
  const at::ScalarType type = self.scalar_type();
  const Tensor wide = cast_to(p, type == at::kDouble ? at::kDouble : at::kFloat);
  const Tensor expanded = *at::expand_inplace(self, wide);
  check_kernel_dtype("bernoulli_tensor_cuda_self_", type,
                     is_ordinary_number(type) || type == at::kBool);
  const auto [least, most] = at::aminmax(wide);
  TORCH_CHECK(least.item<double>() >= 0 && most.item<double>() <= 1,
              "bernoulli expects every p to be in [0, 1], but they range from ", least.item(),
              " to ", most.item());

  const at::DimVector order = pointwise_apply_order(self, expanded);
  const Tensor chances = expanded.permute(order).contiguous();
  const Tensor outcomes = at::empty(chances.sizes(), at::kBool);
  AT_DISPATCH_FLOATING_TYPES(chances.scalar_type(), "bernoulli", [&] {
    draw_trials(*call.generator, chances.const_data_ptr<scalar_t>(),
                outcomes.mutable_data_ptr<bool>(), outcomes.numel());
  });
  self.permute(order).copy_(outcomes);
  return self;
}

Tensor bernoulli_into(const Call& call, const Tensor& p) {
  return bernoulli_each(call, call.destination().resize_(p.sizes()), p);
}

// The first word of one thread for each sample, as a float in (0, 1].
Tensor draw_sample_points(const at::Generator& generator, int64_t rows, int64_t samples) {
  constexpr int64_t kBlockThreads = 128;
  constexpr int64_t kMostGridRows = 65535;
  const int64_t row_threads = kernels::round_up(samples, kBlockThreads);
  const int64_t grid_rows = std::min(rows, kMostGridRows);
  const auto launch =
      launch_threads(generator, row_threads * grid_rows, 4 * kernels::divide_up(rows, grid_rows));
  const Tensor points = at::empty({rows, samples}, at::kFloat);
  float* const data = points.mutable_data_ptr<float>();
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t first = 0; first < samples; first += kernels::kTileThreads) {
      const kernels::RandomTile tile{launch.seed, launch.counter + row / grid_rows,
                                     static_cast<uint64_t>(row % grid_rows * row_threads + first),
                                     std::min(kernels::kTileThreads, samples - first)};
      kernels::TileWords words;
      kernels::draw_words(tile, words);
      std::transform(words[0], words[0] + tile.threads, data + row * samples + first,
                     kernels::unit_float);
    }
  }
  return points;
}

// Each row's sum as one block forms it, rounded at every step: a thread adds up its columns, and
// then the lanes of each warp are folded in halves, and then the warps.
Tensor sum_by_block(const Tensor& weights) {
  constexpr int64_t kWarp = 32, kMostThreads = kWarp * kWarp;
  const int64_t rows = weights.size(0);
  const int64_t threads = std::min<int64_t>(std::bit_ceil<uint64_t>(weights.size(1)), kMostThreads);
  Tensor sums = weights.new_zeros({rows, threads});
  for (const Tensor& part : weights.split(threads, 1)) sums.narrow(1, 0, part.size(1)).add_(part);
  while (sums.size(1) > 1) {
    sums = sums.view({rows, -1, std::min(sums.size(1), kWarp)});
    while (sums.size(2) > 1) {
      const auto halves = sums.chunk(2, 2);
      sums = halves[0] + halves[1];
    }
    sums = sums.squeeze(2);
  }
  return sums;
}

// Inverts each row's cumulative distribution, in the weights' own precision.
Tensor sample_with_replacement(const at::Generator& generator, const Tensor& weights,
                               int64_t samples) {
  const Tensor shares = (weights / sum_by_block(weights)).contiguous();
  const Tensor cumulative = cumsum_as_cuda(shares, 1);
  TORCH_CHECK(cumulative.select(1, -1).gt(0).all().item<bool>(),
              "invalid multinomial distribution (the sum of probabilities overflows ",
              weights.scalar_type(), "). Scale them down, or use a wider dtype.");
  const Tensor points = draw_sample_points(generator, weights.size(0), samples);
  const Tensor chosen = at::searchsorted(cumulative, cast_to(points, weights.scalar_type()))
                            .clamp_max_(weights.size(1) - 1);
  // A point beyond a rounded total goes to the last category that has any weight.
  const Tensor is_empty = shares.eq(0);
  const auto empty = is_empty.accessor<bool, 2>();
  auto choices = chosen.accessor<int64_t, 2>();
  for (int64_t row = 0; row < weights.size(0); ++row) {
    for (int64_t sample = 0; sample < samples; ++sample) {
      int64_t& choice = choices[row][sample];
      while (choice > 0 && empty[row][choice]) --choice;
    }
  }
  return chosen;
}

// The largest of weight / Exp(1) are a sample without replacement.
Tensor sample_by_race(const at::Generator& generator, const Tensor& weights, int64_t samples) {
  Tensor scores = at::empty_like(weights);
  fill_exponential(scores, 1, generator);
  at::div_out(scores, weights, scores);
  if (samples == 1) return scores.argmax(1, /*keepdim=*/true);
  return top_indices(scores, samples, 1, /*largest=*/true, /*sorted=*/true);
}

Tensor draw_categories(const Call& call, const Tensor& self, int64_t samples, bool replacement) {
  Tensor out = call.destination();
  if (!out.defined()) out = at::empty(0, at::kLong);
  TORCH_CHECK(self.dim() == 1 || self.dim() == 2, "prob_dist must be 1 or 2 dim");
  TORCH_CHECK(
      self.is_floating_point(),
      "multinomial only supports floating-point dtypes for input, got: ", self.scalar_type());
  TORCH_CHECK(out.scalar_type() == at::kLong,
              "multinomial expects Long tensor out, got: ", out.scalar_type());
  TORCH_CHECK(samples > 0, "cannot sample n_sample <= 0 samples");
  TORCH_CHECK(replacement || samples <= self.size(-1),
              "cannot sample n_sample > prob_dist.size(-1) samples without replacement");
  TORCH_CHECK(self.size(-1) <= 1 << 24, "number of categories cannot exceed 2^24");
  at::DimVector sizes(self.sizes());
  sizes.back() = samples;
  if (out.resize_(sizes).numel() == 0) return out;

  const Tensor weights = at::atleast_2d(self);
  check_kernel_dtype("multinomial_kernel_cuda", self.scalar_type(),
                     format_of(self.scalar_type()).has_value());
  TORCH_CHECK(weights.numel() > 0, "invalid multinomial distribution (it has no categories)");
  const Tensor largest = weights.amax(1);
  TORCH_CHECK(weights.min().item<double>() >= 0 && std::isfinite(largest.max().item<double>()),
              "probability tensor contains either `inf`, `nan` or element < 0");
  TORCH_CHECK(largest.min().item<double>() > 0,
              "invalid multinomial distribution (sum of probabilities <= 0)");
  const auto sample = replacement && samples > 1 ? sample_with_replacement : sample_by_race;
  return out.copy_(sample(*call.generator, weights, samples).view(sizes));
}

// CUDA sorts by just enough random bits that nine draws in ten have no two keys alike.
Tensor draw_sort_keys(const at::Generator& generator, int64_t count) {
  const auto n = static_cast<double>(count);
  const int bits = std::ceil(std::log2(n - (6 * n * n + 1) / (12 * std::log(0.9))));
  const int key_bits = bits <= 32 ? 32 : 64;
  const int64_t largest = std::numeric_limits<int64_t>::max() >> (64 - key_bits);
  Tensor keys = at::empty(count, key_bits == 32 ? at::kInt : at::kLong);
  fill_integers(keys, -largest - 1, largest, generator);
  return bits >= key_bits ? keys : keys.bitwise_and_(largest >> (key_bits - 1 - bits));
}

// Fisher-Yates over each run of equal keys, from the words of the thread at its start.
void shuffle_ties(const at::Generator& generator, const int64_t* keys, int64_t* order,
                  int64_t count) {
  const auto launch = launch_threads(generator, count, /*words=*/count);
  for (int64_t first = 0, end = 0; first < count; first = end) {
    while (end < count && keys[end] == keys[first]) ++end;
    ThreadStream stream(launch, first);
    for (int64_t last = end - first - 1; last > 0; --last) {
      std::swap(order[first + last], order[first + stream.word() % (last + 1)]);
    }
  }
}

Tensor randperm_into(const Call& call, int64_t n) {
  const Tensor out = call.destination();
  TORCH_CHECK(n >= 0, "n must be non-negative, got", n);
  at::native::check_supported_max_int_with_precision(n, out);
  if (n == 0) return out.resize_(0);
  const at::ScalarType type = out.scalar_type();
  check_kernel_dtype("randperm_out_cuda", type, is_ordinary_number(type) && type != at::kBFloat16);
  const auto [sorted, order] = draw_sort_keys(*call.generator, n).sort(/*stable=*/true, 0, false);
  const Tensor keys = sorted.to(at::kLong);
  shuffle_ties(*call.generator, keys.const_data_ptr<int64_t>(), order.mutable_data_ptr<int64_t>(),
               n);
  return out.resize_(n).copy_(order);
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.add(cuda_rule, {"bernoulli_.Tensor"}, bernoulli_each);
  table.add(cuda_rule, {"bernoulli.out"}, bernoulli_into);
  table.add(cuda_rule, {"multinomial.*"}, draw_categories);
  table.add(cuda_rule, {"randperm.generator_out"}, randperm_into);
}

}  // namespace torch_ampdev::ops

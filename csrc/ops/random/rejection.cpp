// The samplers whose threads draw until they accept a value. Gamma and binomial are ATen's own
// functions, which CUDA's kernels call too. The offset moves by a fixed guess at the words needed.
#include <ATen/OpMathType.h>
#include <ATen/Parallel.h>
#include <ATen/native/Distributions.h>

#include <limits>

#include "kernels/integer.h"
#include "ops/random/poisson.h"
#include "ops/random/threads.h"
#include "ops/widen.h"

namespace torch_ampdev::ops {
namespace {

// Element i is sample(thread i's stream, parameter i), in row-major order.
template <typename T, typename Sample>
Tensor sample_each(const Call& call, const Tensor& parameters, uint64_t words, Sample sample) {
  constexpr int64_t kGrain = 512;
  const Tensor source = parameters.contiguous();
  const Tensor samples = at::empty(source.sizes(), source.dtype());
  const T* const given = source.const_data_ptr<T>();
  T* const drawn = samples.mutable_data_ptr<T>();
  const auto launch = launch_threads(*call.generator, source.numel(), words);
  at::parallel_for(0, source.numel(), kGrain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      ThreadStream stream(launch, i);
      drawn[i] = static_cast<T>(sample(stream, given[i]));
    }
  });
  return samples;
}

Tensor draw_poisson(const Call& call, const Tensor& rates) {
  return AT_DISPATCH_FLOATING_TYPES_AND2(
      at::kHalf, at::kBFloat16, rates.scalar_type(), "poisson_cuda", [&] {
        TORCH_CHECK(rates.numel() == 0 || rates.min().item<double>() >= 0,
                    "invalid Poisson rate, expected rate to be non-negative");
        return sample_each<scalar_t>(call, rates, /*words=*/20, sample_poisson);
      });
}

// Never 0, where the log-density is not finite.
template <typename T>
T gamma_above_zero(ThreadStream& stream, T concentration) {
  const auto uniform = [&] { return stream.uniform(); };
  const auto normal = [&] { return stream.normal(); };
  BaseSampler<at::opmath_type<T>, decltype(uniform)> uniforms(uniform);
  BaseSampler<at::opmath_type<T>, decltype(normal)> normals(normal);
  return std::max(sample_gamma(concentration, uniforms, normals), std::numeric_limits<T>::min());
}

Tensor draw_gamma(const Call& call, const Tensor& concentrations) {
  return AT_DISPATCH_FLOATING_TYPES_AND2(
      at::kHalf, at::kBFloat16, concentrations.scalar_type(), "gamma_cuda", [&] {
        return sample_each<scalar_t>(call, concentrations, /*words=*/10,
                                     gamma_above_zero<scalar_t>);
      });
}

Tensor draw_dirichlet(const Call& call, const Tensor& concentrations) {
  const Tensor shares = draw_gamma(call, concentrations);
  shares.div_(shares.sum(-1, /*keepdim=*/true));
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, shares.scalar_type(), "dirichlet", [&] {
    using Limits = std::numeric_limits<scalar_t>;
    shares.clamp_(Limits::min(), 1 - Limits::epsilon());
  });
  return shares;
}

// A 16-bit float whose sqrt and log1p are fp32, as in CUDA's code. c10's host overloads round them.
template <typename T>
struct DeviceFloat : T {
  using T::T;
  DeviceFloat(T value) : T(value) {}  // NOLINT(google-explicit-constructor)
  DeviceFloat operator-() const { return -T(*this); }
  friend DeviceFloat operator*(const DeviceFloat& a, const T& b) { return T(a) * b; }
};

template <typename T>
T binomial_from_24_bits(ThreadStream& stream, T trials, T chance) {
  if (std::isnan(trials)) return trials;  // ATen's loop would never end.
  const auto uniform = [&] { return static_cast<float>(stream.word() & 0xffffff) * 0x1p-24F; };
  BaseSampler<at::opmath_type<T>, decltype(uniform)> uniforms(uniform);
  using Number = std::conditional_t<sizeof(T) == 2, DeviceFloat<T>, T>;
  return sample_binomial<Number>(trials, chance, uniforms);
}

// A block serves a run of elements, and each of its threads takes several from one stream.
template <typename T>
void fill_binomial(const at::Generator& generator, const T* trials, const T* chances, T* drawn,
                   int64_t count) {
  constexpr int64_t kThreads = 128, kRun = 8 * kThreads;
  const int64_t blocks = kernels::divide_up(count, kRun);
  const auto launch = launch_threads(generator, blocks * kThreads, /*words=*/42);
  at::parallel_for(0, blocks * kThreads, kThreads, [&](int64_t begin, int64_t end) {
    for (int64_t thread = begin; thread < end; ++thread) {
      ThreadStream stream(launch, thread);
      const int64_t first = thread / kThreads * kRun, last = std::min(first + kRun, count);
      for (int64_t i = first + thread % kThreads; i < last; i += kThreads) {
        drawn[i] = binomial_from_24_bits(stream, trials[i], chances[i]);
      }
    }
  });
}

std::optional<Tensor> draw_binomial(const Call& call, const Tensor& count, const Tensor& prob) {
  if (!format_of(count.scalar_type()) || prob.dtype() != count.dtype()) return kLeaveToAten;
  const auto both = at::broadcast_tensors({count, prob});
  const Tensor trials = both[0].contiguous(), chances = both[1].contiguous();
  const Tensor drawn = at::empty(trials.sizes(), trials.dtype());
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, drawn.scalar_type(), "binomial", [&] {
    fill_binomial(*call.generator, trials.const_data_ptr<scalar_t>(),
                  chances.const_data_ptr<scalar_t>(), drawn.mutable_data_ptr<scalar_t>(),
                  drawn.numel());
  });
  return drawn;
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.add(cuda_rule, {"poisson"}, draw_poisson);
  table.add(cuda_rule, {"binomial"}, draw_binomial);
  table.add(cuda_rule, {"_standard_gamma"}, draw_gamma);
  table.add(cuda_rule, {"_sample_dirichlet"}, draw_dirichlet);
  table.add(cuda_only, {"_standard_gamma_grad"}, widen_to_float);
}

}  // namespace torch_ampdev::ops

// Samplers whose values are not a GPU's. They take its dtypes, and move the generator as far as it
// does, so that later draws match.
#include <ATen/native/Resize.h>

#include <limits>

#include "ops/requirements.h"
#include "ops/widen.h"

namespace torch_ampdev::ops {
namespace {

Call taking_words(Call call, uint64_t words) {
  call.random_words = words;
  return call;
}

Stack draw_poisson(const Call& call) {
  return taking_words(call, 20).run_cpu_kernel(call.values.vec());
}

Stack draw_binomial(const Call& call) { return widen_to_float(taking_words(call, 42)); }

// ATen's kernel does not resize `out`, as CUDA's does.
Stack draw_slopes(const Call& call) {
  if (const Tensor out = call.tensor("out"); out.defined()) {
    at::native::resize_output(out, call["self"].toTensor().sizes());
  }
  return widen_to_float(taking_words(call, call["training"].toBool() ? 4 : 0));
}

// Rounding must not take a sample to the edge of its support, where its log-density is not finite.
template <bool kIsBelowOne>
Tensor draw_gamma(const Call& call) {
  const Tensor samples = widen_to_float(taking_words(call, 10)).front().toTensor();
  if (!at::isReducedFloatingType(samples.scalar_type())) return samples;
  AT_DISPATCH_REDUCED_FLOATING_TYPES(samples.scalar_type(), "gamma", [&] {
    using Limits = std::numeric_limits<scalar_t>;
    samples.clamp_min_(Limits::min());
    if (kIsBelowOne) samples.clamp_max_(1 - Limits::epsilon());
  });
  return samples;
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.add(cuda_rule, {"poisson"}, draw_poisson);
  table.add(cuda_rule, {"binomial"}, draw_binomial);
  table.add(cuda_rule, {"rrelu_with_noise.*"}, on_contiguous({"noise", "out"}, draw_slopes));
  table.add(cuda_rule, {"_standard_gamma"}, draw_gamma<false>);
  table.add(cuda_rule, {"_sample_dirichlet"}, draw_gamma<true>);
  table.add(cuda_only, {"_standard_gamma_grad"}, widen_to_float);
}

}  // namespace torch_ampdev::ops

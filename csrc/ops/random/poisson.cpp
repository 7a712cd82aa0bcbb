// cuRAND's Poisson sampler, which has three methods.
#include "ops/random/poisson.h"

#include <algorithm>
#include <limits>

namespace torch_ampdev::ops {
namespace {

// Knuth: how many uniform factors it takes to bring e^rate down to 1.
double poisson_by_products(ThreadStream& stream, float rate) {
  int count = 0;
  for (float product = std::exp(rate); (product *= stream.uniform()) > 1;) ++count;
  return count;
}

// Proposes from a squared logistic curve, which cuRAND fitted to the distribution function.
double poisson_by_rejection(ThreadStream& stream, float rate) {
  const float slope = 1.43248035F / std::sqrt(rate - 0.12400979F) + 0.00025361075F;
  const float shift = 0.21096735F / std::sqrt(rate - 1.97381164F) + 0.94201734F;
  const auto curve = [=](float count) {
    const float root = 1 + std::exp(std::fma(slope, rate - count, -shift));
    return 1 / (root * root);
  };
  const float log_rate = std::log(rate);
  while (true) {
    const float logit = std::log(1 / std::sqrt(stream.uniform()) - 1);
    const float count = std::floor(std::fma(-(shift + logit), 1 / slope, rate));
    const float envelope = 1.3F * (curve(count + 1) - curve(count));
    const float height = stream.uniform() * envelope;
    int sign = 0;  // Plain lgamma writes this to a global.
    const auto log_factorial = static_cast<float>(lgamma_r(count + 1, &sign));
    const float mass = std::exp(std::fma(count, log_rate, -rate) - log_factorial);
    if (height < mass && envelope >= 1e-20) return count;
  }
}

}  // namespace

double sample_poisson(ThreadStream& stream, double rate) {
  if (rate < 64) return poisson_by_products(stream, static_cast<float>(rate));
  if (rate <= 4000) return poisson_by_rejection(stream, static_cast<float>(rate));
  const double count = std::floor(std::sqrt(rate) * stream.normal_double() + rate + 0.5);
  return std::isnan(count) ? 0 : std::min<double>(count, std::numeric_limits<uint32_t>::max());
}

}  // namespace torch_ampdev::ops

// CUDA draws a slope for every element. The CPU draws only for the negative ones.
#include "ops/random/threads.h"

namespace torch_ampdev::ops {
namespace {

// The draw is rounded to the dtype, then stretched in fp64 and rounded again.
Tensor draw_slopes(const at::Generator& generator, const Tensor& like, double lower, double upper) {
  const at::ScalarType type = like.scalar_type();
  const Tensor units = at::empty(like.sizes(), type);
  const auto spread = type == at::kDouble ? kernels::kTwoPairsApart : kernels::kFourWordsApart;
  kernels::draw_reals(launch_for(generator, units.numel(), spread.runs),
                      {kernels::Distribution::Kind::unit}, units.mutable_data_ptr(),
                      *format_of(type), units.numel());
  return units.copy_(units.to(at::kDouble).mul_(upper - lower).add_(lower));
}

Tensor rrelu(const Call& call, const Tensor& self, const Tensor& noise, const Scalar& lower,
             const Scalar& upper, bool is_training) {
  TORCH_CHECK(noise.sizes() == self.sizes(),
              "noise tensor shape must match self tensor shape. Got self.shape = ", self.sizes(),
              " noise.shape = ", noise.sizes());
  const Tensor input = self.contiguous();
  if (input.numel() == 0) return input.clone();
  if (!is_training) return at::leaky_relu(input, (lower.toDouble() + upper.toDouble()) / 2);
  check_kernel_dtype("rrelu_with_noise_out_cuda", self.scalar_type(),
                     format_of(self.scalar_type()).has_value());
  TORCH_CHECK(noise.dtype() == self.dtype(), "expected scalar type ", self.scalar_type(),
              " but found ", noise.scalar_type());
  const Tensor slopes = draw_slopes(*call.generator, input, lower.toDouble(), upper.toDouble());
  noise.copy_(slopes.masked_fill_(input.le(0).logical_not_(), 1));
  return slopes.mul_(input);
}

}  // namespace

AMPDEV_HOST_KERNELS(table) { table.add(cuda_rule, {"rrelu_with_noise.*"}, rrelu); }

}  // namespace torch_ampdev::ops

#include "ops/norm/short_rows.h"

#include <ATen/EmptyTensor.h>

#include "ops/prelude.h"

namespace torch_ampdev::ops {

void ShortRows::fill_statistics(double epsilon) const {
  AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "layer_norm", [&] {
    const scalar_t* x = input.const_data_ptr<scalar_t>();
    scalar_t* const centers = means.defined() ? means.mutable_data_ptr<scalar_t>() : nullptr;
    scalar_t* const inverses = inverse_deviations.mutable_data_ptr<scalar_t>();
    for (int64_t row = 0; row < inverse_deviations.numel(); ++row, x += width) {
      scalar_t mean = x[0], squares = 0 * mean;  // Welford's sums. An inf makes them NaN.
      for (int64_t i = 1; i < width; ++i) {
        const scalar_t step = x[i] - mean, share = scalar_t{1} / (i + 1);
        mean = std::fma(step, share, mean);
        squares = std::fma(step * step * i, share, squares);
      }
      const scalar_t variance = centers ? squares / width : std::fma(mean, mean, squares / width);
      if (centers) centers[row] = mean;
      // A GPU's rsqrt rounds once.
      inverses[row] = 1 / std::sqrt(static_cast<long double>(variance + scalar_t(epsilon)));
    }
  });
}

Tensor ShortRows::normalized(const Tensor& weight, const Tensor& bias) const {
  const Tensor output = at::detail::empty_cpu(input.sizes(), input.scalar_type());
  AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "layer_norm", [&] {
    const auto values = [](const Tensor& x) {
      return x.defined() ? x.const_data_ptr<scalar_t>() : nullptr;
    };
    const scalar_t *x = values(input), *centers = values(means),
                   *inverses = values(inverse_deviations), *w = values(weight), *b = values(bias);
    scalar_t* y = output.mutable_data_ptr<scalar_t>();
    for (int64_t row = 0; row < inverse_deviations.numel(); ++row, x += width, y += width) {
      for (int64_t i = 0; i < width; ++i) {
        y[i] = (centers ? x[i] - centers[row] : x[i]) * inverses[row];
        if (w) y[i] *= w[i];
        if (b) y[i] += b[i];
      }
    }
  });
  return output;
}

Tensor ShortRows::input_gradient(const Tensor& upstream, const Tensor& weight) const {
  const Tensor gradient = at::detail::empty_cpu(input.sizes(), input.scalar_type());
  AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "layer_norm_backward", [&] {
    const scalar_t *x = input.const_data_ptr<scalar_t>(), *dy = upstream.const_data_ptr<scalar_t>();
    const scalar_t* const w = weight.const_data_ptr<scalar_t>();
    const scalar_t* const centers = means.defined() ? means.const_data_ptr<scalar_t>() : nullptr;
    const scalar_t* const inverses = inverse_deviations.const_data_ptr<scalar_t>();
    scalar_t* dx = gradient.mutable_data_ptr<scalar_t>();
    for (int64_t row = 0; row < inverse_deviations.numel();
         ++row, x += width, dy += width, dx += width) {
      const scalar_t mean = centers ? centers[row] : 0, inverse = inverses[row];
      scalar_t shift = 0, slope = 0;
      for (int64_t i = 0; i < width; ++i) {
        if (centers) shift += dy[i] * w[i];
        slope = std::fma(dy[i] * w[i] * (x[i] - mean), inverse, slope);
      }
      for (int64_t i = 0; i < width; ++i) {
        dx[i] = (std::fma(width * w[i], dy[i], -((x[i] - mean) * inverse * slope)) - shift) *
                (scalar_t{1} / width * inverse);
      }
    }
  });
  return gradient;
}

}  // namespace torch_ampdev::ops

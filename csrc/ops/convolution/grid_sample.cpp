// The backward of 16-bit sampling. CUDA finds the coordinates and holds the sums in 16 bits, so
// fp32 would hide a GPU's error, and ATen's 16-bit kernels convert value by value.
#include <ATen/Parallel.h>
#include <ATen/native/GridSampler.h>
#include <ATen/native/UpSample.h>

#include "compat/determinism.h"
#include "kernels/elementwise/stepwise_sums.h"
#include "ops/checks.h"
#include "ops/copy.h"
#include "ops/widen.h"

namespace torch_ampdev::ops {
namespace {

using at::native::detail::GridSamplerInterpolation;
using at::native::detail::GridSamplerPadding;
using kernels::SampledPoints;

struct Sampling {
  GridSamplerInterpolation interpolation;
  GridSamplerPadding padding;
  bool aligns_corners;
  // All are contiguous.
  Tensor upstream;
  Tensor images;
  Tensor grid;
  Tensor of_images;
  Tensor of_grid;

  bool is_nearest() const { return interpolation == GridSamplerInterpolation::Nearest; }
  bool is_cubic() const { return interpolation == GridSamplerInterpolation::Bicubic; }
  int64_t neighbours() const { return is_cubic() ? 4 : is_nearest() ? 1 : 2; }
};

// The values around a point along one axis of the image. Every float holds a value of T.
template <typename T>
struct Neighbours {
  Neighbours() = default;
  Neighbours(const Sampling& sampling, float normalized, int64_t size) {
    const bool is_cubic = sampling.is_cubic();
    float position = narrowed(at::native::grid_sampler_unnormalize_set_grad(
        normalized, size, sampling.aligns_corners, &scale));
    if (!is_cubic) position = padded(sampling, position, size, scale);
    if (is_cubic && !std::isfinite(position)) scale = std::numeric_limits<float>::quiet_NaN();
    if (!(std::abs(position) < 0x1p31F)) position = -100;  // Outside any image.
    if (sampling.is_nearest()) position = std::nearbyint(position);
    const float lower = std::floor(position), past = narrowed(position - lower);
    T cubic[4], cubic_slopes[4];  // Each step of these polynomials is rounded.
    if (is_cubic) {
      at::native::get_cubic_upsample_coefficients<T>(cubic, past);
      at::native::get_cubic_coefficients_grad<T>(cubic_slopes, past);
    }
    for (int64_t i = 0; i < sampling.neighbours(); ++i) {
      float unused = 1;
      const float place = is_cubic ? padded(sampling, lower + i - 1, size, unused) : lower + i;
      places[i] = place >= 0 && place < size ? static_cast<int64_t>(place) : -1;
      weights[i] = sampling.is_nearest() ? 1
                   : is_cubic            ? float{cubic[i]}
                   : i == 0              ? narrowed(narrowed(lower + 1) - position)
                                         : past;
      slopes[i] = is_cubic ? -float{cubic_slopes[i]} : i == 0 ? -1 : 1;
    }
    scale = narrowed(scale);
  }

  static float narrowed(float value) { return static_cast<T>(value); }

  // Brings a position into the image, and multiplies `slope` by that map's.
  static float padded(const Sampling& sampling, float position, int64_t size, float& slope) {
    T factor = 1;
    if (sampling.padding == GridSamplerPadding::Reflection) {
      const int64_t margin = sampling.aligns_corners ? 0 : 1;
      position = at::native::reflect_coordinates_set_grad<T>(position, -margin,
                                                             2 * size - 2 + margin, &factor);
      slope *= factor;
    }
    if (sampling.padding != GridSamplerPadding::Zeros) {
      position = at::native::clip_coordinates_set_grad<T>(position, size, &factor);
      slope *= factor;
    }
    return position;
  }

  int64_t places[4];  // -1 outside the image.
  float weights[4];
  float slopes[4];  // Of the weights, against the position.
  float scale;      // The position's slope against the normalized one.
};

// The taps of a few points, as the kernel reads them.
template <typename T>
class Taps {
 public:
  explicit Taps(const Sampling& sampling) : sampling_(sampling), axes_(sampling.grid.size(-1)) {
    for (int64_t axis = 0; axis < axes_; ++axis) count_ *= sampling.neighbours();
  }

  void place_point(int64_t point, const T* coordinates) {
    Neighbours<T> around[kAxes];
    for (int64_t axis = 0; axis < axes_; ++axis) {
      around[axis] = {sampling_, coordinates[axis], sampling_.images.size(-1 - axis)};
      scales_[axis][point] = around[axis].scale;
    }
    for (int64_t tap = 0; tap < count_; ++tap) {
      int64_t place = 0, stride = 1, rest = tap;
      float weight = 1, slopes[kAxes] = {1, 1, 1};
      for (int64_t axis = 0; axis < axes_; ++axis, rest /= sampling_.neighbours()) {
        const Neighbours<T>& line = around[axis];
        const int64_t i = rest % sampling_.neighbours();
        place = place < 0 || line.places[i] < 0 ? -1 : place + line.places[i] * stride;
        stride *= sampling_.images.size(-1 - axis);
        weight *= line.weights[i];
        for (int64_t other = 0; other < axes_; ++other) {
          slopes[other] *= other == axis ? line.slopes[i] : line.weights[i];
        }
      }
      const int64_t at = tap * kPoints + point;
      places_[at] = place;
      weights_[at] = Neighbours<T>::narrowed(weight);
      for (int64_t axis = 0; axis < axes_; ++axis) {
        slopes_[axis][at] = Neighbours<T>::narrowed(slopes[axis]);
      }
    }
  }

  // Adds to one image's gradient, and writes those of its points from `first` on.
  void backward(int64_t image, int64_t first, int64_t count) const {
    const auto of_image = [&](const Tensor& tensor) {
      return tensor.defined() ? const_cast<T*>(tensor.const_data_ptr<T>()) +
                                    image * (tensor.numel() / tensor.size(0))
                              : nullptr;
    };
    const int64_t channels = sampling_.images.size(1), planes = sampling_.images.size(0) * channels;
    float sums[kAxes][kPoints];
    kernels::sample_backward({.format = *format_of(sampling_.images.scalar_type()),
                              .points = count,
                              .taps = count_,
                              .places = places_,
                              .weights = weights_,
                              .axes = axes_,
                              .slopes = {slopes_[0], slopes_[1], slopes_[2]},
                              .channels = channels,
                              .channel_stride = sampling_.images.numel() / planes,
                              .image = of_image(sampling_.images),
                              .image_gradient = of_image(sampling_.of_images),
                              .upstream = of_image(sampling_.upstream) + first,
                              .upstream_channel_stride = sampling_.upstream.numel() / planes,
                              .point_gradients = {sums[0], sums[1], sums[2]}});
    T* of_grid = of_image(sampling_.of_grid) + first * axes_;
    for (int64_t point = 0; point < count; ++point) {
      for (int64_t axis = 0; axis < axes_; ++axis)
        *of_grid++ = scales_[axis][point] * sums[axis][point];
    }
  }

 private:
  static constexpr int64_t kAxes = SampledPoints::kMaxAxes, kPoints = SampledPoints::kMaxPoints;
  static constexpr int64_t kMaxTaps = SampledPoints::kMaxTaps;

  const Sampling& sampling_;
  int64_t axes_;
  int64_t count_ = 1;
  int64_t places_[kMaxTaps * kPoints] = {};
  float weights_[kMaxTaps * kPoints] = {};
  float slopes_[kAxes][kMaxTaps * kPoints] = {};
  float scales_[kAxes][kPoints] = {};
};

template <typename T>
void sample_images_backward(const Sampling& sampling) {
  const int64_t images = sampling.grid.size(0), axes = sampling.grid.size(-1);
  const int64_t points = sampling.grid.numel() / (images * axes);
  const int64_t grain = at::divup(at::internal::GRAIN_SIZE, sampling.upstream.numel() / images);
  at::parallel_for(0, images, grain, [&](int64_t begin, int64_t end) {
    Taps<T> taps(sampling);
    for (int64_t image = begin; image < end; ++image) {
      const T* const grid = sampling.grid.const_data_ptr<T>() + image * points * axes;
      for (int64_t first = 0; first < points; first += SampledPoints::kMaxPoints) {
        const int64_t count = std::min(SampledPoints::kMaxPoints, points - first);
        for (int64_t i = 0; i < count; ++i) taps.place_point(i, grid + (first + i) * axes);
        taps.backward(image, first, count);
      }
    }
  });
}

template <int64_t kAxes>
Results grid_sample_backward(const Tensor& upstream, const Tensor& images, const Tensor& grid,
                             int64_t interpolation_mode, int64_t padding_mode, bool aligns_corners,
                             std::array<bool, 2> wanted) {
  const at::ScalarType type = images.scalar_type();
  const auto interpolation = static_cast<GridSamplerInterpolation>(interpolation_mode);
  const auto fits = [&](const Tensor& tensor) {
    return tensor.dtype() == type && tensor.dim() == kAxes + 2 && tensor.numel() > 0 &&
           tensor.size(0) == images.size(0);
  };
  const bool suits = is_16_bit_float(type) &&
                     (interpolation == GridSamplerInterpolation::Bilinear ||
                      interpolation == GridSamplerInterpolation::Nearest ||
                      (interpolation == GridSamplerInterpolation::Bicubic && kAxes == 2)) &&
                     fits(images) && fits(grid) && fits(upstream) && grid.size(-1) == kAxes &&
                     upstream.size(1) == images.size(1) &&
                     upstream.sizes().slice(2) == grid.sizes().slice(1, kAxes);
  if (!suits) return kLeaveToAten;

  const Sampling sampling = {interpolation,
                             static_cast<GridSamplerPadding>(padding_mode),
                             aligns_corners,
                             contiguous(upstream),
                             contiguous(images),
                             grid.contiguous(),
                             wanted[0] ? at::zeros(images.sizes(), type) : Tensor(),
                             at::empty(grid.sizes(), type)};
  type == at::kHalf ? sample_images_backward<at::Half>(sampling)
                    : sample_images_backward<at::BFloat16>(sampling);
  if (sampling.is_nearest()) sampling.of_grid.zero_();
  return Stack{sampling.of_images, sampling.of_grid};
}

// Of cuDNN's sampler, which a GPU takes for these arguments, only newer releases report anything.
bool is_reported_2d(const Call& call) {
  constexpr int64_t kMostCudnnChannels = 1024;
  const Tensor images = call.tensor("input");
  const bool is_cudnns = at::globalContext().userEnabledCuDNN() && images.dim() == 4 &&
                         images.size(1) <= kMostCudnnChannels && images.dtype() != at::kBFloat16 &&
                         call["interpolation_mode"].toInt() == 0 &&
                         call["padding_mode"].toInt() == 0 && call["align_corners"].toBool();
  return compat::kCudnnGridSamplerAlerts || !is_cudnns;
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.add(cuda_rule, {"grid_sampler_2d", "grid_sampler_3d"}, widen_to_float);
  table.add(cuda_rule, {"grid_sampler_2d_backward"}, grid_sample_backward<2>);
  table.add(cuda_rule, {"grid_sampler_3d_backward"}, grid_sample_backward<3>);
  table.check(cuda_rule, {"grid_sampler_2d_backward"},
              alerts("grid_sampler_2d_backward_cuda", is_reported_2d));
  table.check(cuda_rule, {"grid_sampler_3d_backward"}, alerts("grid_sampler_3d_backward_cuda"));
}

}  // namespace torch_ampdev::ops

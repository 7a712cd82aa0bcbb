#include "ops/copy.h"

#include "bridge/aliases.h"
#include "compat/release.h"
#include "kernels/elementwise/cast.h"
#include "kernels/elementwise/scaling.h"
#include "kernels/elementwise/transpose.h"
#include "kernels/tasks.h"
#include "ops/conversions.h"
#include "ops/prelude.h"

namespace torch_ampdev::ops {
namespace {

bool is_plain(const Tensor& tensor) {
  return tensor.layout() == at::kStrided && !tensor.is_neg() && !tensor._is_zerotensor();
}

bool has_cast_kernel(const Tensor& tensor) {
  return format_or_fp8_of(tensor.scalar_type()) && is_plain(tensor);
}

bool is_plain_cast(const Tensor& target, const Tensor& source) {
  if (target.scalar_type() == at::kFloat8_e4m3fn && !compat::e4m3_cast_saturates()) return false;
  return target.scalar_type() != source.scalar_type() && has_cast_kernel(target) &&
         has_cast_kernel(source) && target.sizes() == source.sizes() &&
         target.is_non_overlapping_and_dense() &&
         (target.strides() == source.strides() ||
          (target.is_contiguous() && source.is_contiguous())) &&
         !target.is_alias_of(source);
}

// A large copy with a 16-bit side, which ATen would convert or move one value at a time.
bool is_slow_in_aten(const Tensor& target, const Tensor& source) {
  constexpr int64_t kFewValues = 1024;
  return source.numel() >= kFewValues &&
         (is_16_bit_float(target.scalar_type()) || is_16_bit_float(source.scalar_type())) &&
         is_plain(target) && is_plain(source) && format_of(target.scalar_type()) &&
         target.sizes() == source.sizes() && target.is_non_overlapping_and_dense() &&
         !target.is_alias_of(source);
}

// The dimension along which the values are adjacent, if it is long enough for vectors.
std::optional<int64_t> long_adjacent_dim(const Tensor& tensor) {
  constexpr int64_t kShortest = 16;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.stride(dim) == 1 && tensor.size(dim) >= kShortest) return dim;
  }
  return std::nullopt;
}

void reorder_16_bits(const Tensor& target, const Tensor& source) {
  const auto rows = long_adjacent_dim(target), columns = long_adjacent_dim(source);
  if (!rows || !columns || rows == columns) {
    target.copy_(source);
    return;
  }
  // Each task transposes one band of one plane.
  constexpr int64_t kBand = 256;
  const int64_t bands = std::max<int64_t>(1, target.size(*rows) / kBand);
  const int64_t tasks = target.numel() / (target.size(*rows) * target.size(*columns)) * bands;
  const auto* const from = static_cast<const uint16_t*>(source.const_data_ptr());
  auto* const to = static_cast<uint16_t*>(target.mutable_data_ptr());
  const auto transpose_band = [&](int64_t task) {
    const int64_t band = task % bands, first = band * kBand;
    kernels::Transposition part = {from + first * source.stride(*rows),
                                   source.stride(*rows),
                                   to + first,
                                   target.stride(*columns),
                                   band + 1 < bands ? kBand : target.size(*rows) - first,
                                   target.size(*columns)};
    int64_t plane = task / bands;
    for (int64_t dim = target.dim() - 1; dim >= 0; --dim) {
      if (dim == *rows || dim == *columns) continue;
      part.source += plane % target.size(dim) * source.stride(dim);
      part.target += plane % target.size(dim) * target.stride(dim);
      plane /= target.size(dim);
    }
    kernels::transpose(part);
  };
  constexpr double kMinValuesPerThread = 1 << 17;
  kernels::run_tasks(tasks, kernels::threads_for(target.numel(), kMinValuesPerThread),
                     transpose_band);
}

void copy_as_host(const Tensor& target, const Tensor& source);

// Reorders on the 16-bit side and converts through fp32, as ATen does for each value.
void copy_in_steps(const Tensor& target, const Tensor& source) {
  const at::ScalarType from = source.scalar_type(), to = target.scalar_type();
  if (from == to) return reorder_16_bits(target, source);
  const Tensor between = [&] {
    const auto like = [](const Tensor& tensor, at::ScalarType type) {
      return at::empty_strided(tensor.sizes(), tensor.strides(), type);
    };
    if (!has_cast_kernel(source) || !has_cast_kernel(target)) return like(target, at::kFloat);
    // A cast needs one layout on both of its sides.
    return !is_16_bit_float(from) && source.is_non_overlapping_and_dense() ? like(source, to)
                                                                           : like(target, from);
  }();
  copy_as_host(between, source);
  copy_as_host(target, between);
}

void copy_as_host(const Tensor& target, const Tensor& source) {
  if (!bridge::are_speed_kernels_on()) return void(target.copy_(source));
  if (!is_plain_cast(target, source)) {
    is_slow_in_aten(target, source) ? copy_in_steps(target, source) : void(target.copy_(source));
    return;
  }
  const kernels::Format from = *format_or_fp8_of(source.scalar_type());
  const kernels::Format to = *format_or_fp8_of(target.scalar_type());
  if (is_fp8(source.scalar_type()) || is_fp8(target.scalar_type())) {
    kernels::scaled_cast(source.const_data_ptr(), from, target.mutable_data_ptr(), to,
                         target.numel(), 1);
  } else {
    kernels::cast(source.const_data_ptr(), from, target.mutable_data_ptr(), to, target.numel());
  }
}

// The host converts what it sends or receives, unless it is not to wait.
Tensor copy_on_either_side(const Tensor& target, const Tensor& source, bool non_blocking) {
  if (target.dtype() == source.dtype() || non_blocking ||
      !(bridge::was_on_cpu(target) || bridge::was_on_cpu(source))) {
    copy_into(target, source);
  } else if ((source.dtype() == at::kFloat && target.dtype() == at::kBFloat16) ||
             needs_positive_nans(target, source)) {
    target.copy_(source);  // Our kernels clear the sign of a NaN, and ATen's do not.
  } else {
    copy_as_host(target, source);
  }
  return target;
}

}  // namespace

void copy_into(const Tensor& target, const Tensor& source) {
  if (is_cast_to_integer(target, source)) return cast_to_integer(target, source);
  const bool mends_nans = needs_positive_nans(target, source) &&
                          !(bridge::are_speed_kernels_on() && is_plain_cast(target, source));
  copy_as_host(target, mends_nans ? with_positive_nans(source) : source);
}

Tensor cast_to(const Tensor& source, at::ScalarType type) {
  if (source.scalar_type() == type) return source;
  Tensor target = at::empty_like(source, source.options().dtype(type));
  copy_into(target, source);
  return target;
}

Tensor contiguous(const Tensor& source, at::MemoryFormat format) {
  if (source.is_contiguous(format)) return source;
  Tensor target = at::empty_like(source, format);
  copy_into(target, source);
  return target;
}

// Bridging copy_ itself, rather than the _copy_from that it would call, keeps lazy conjugates out
// of an endless loop and serves moves, casts and copies alike.
AMPDEV_HOST_KERNELS(table) { table.add(structure, {"copy_"}, copy_on_either_side); }

}  // namespace torch_ampdev::ops

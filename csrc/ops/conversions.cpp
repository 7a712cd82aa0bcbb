#include "ops/conversions.h"

#include <ATen/Dispatch_v2.h>
#include <ATen/OpMathType.h>

#include "kernels/elementwise/unscale.h"
#include "ops/operands.h"
#include "ops/prelude.h"

namespace torch_ampdev::ops {
namespace {

// PTX's cvt, which saturates. NaN gives 0, or the top bit alone if either side has 64 bits.
template <typename Integer, typename Real>
Integer saturating_cast(Real value) {
  using Limits = std::numeric_limits<Integer>;
  constexpr auto kTopBit = static_cast<Integer>(uint64_t{1} << (8 * sizeof(Integer) - 1));
  if (std::isnan(value)) return sizeof(Integer) == 8 || sizeof(Real) == 8 ? kTopBit : 0;
  if (value >= static_cast<Real>(Limits::max())) return Limits::max();
  return value <= static_cast<Real>(Limits::min()) ? Limits::min() : static_cast<Integer>(value);
}

// A narrow integer is the low bits of a 32-bit one, but torch takes uint8 through int64.
template <typename Integer>
using ConvertedThrough = std::conditional_t<
    std::is_same_v<Integer, uint8_t>, int64_t,
    std::conditional_t<sizeof(Integer) >= 4, Integer,
                       std::conditional_t<std::is_signed_v<Integer>, int32_t, uint32_t>>>;

template <typename Integer, typename Real>
void convert_to_integers(at::TensorIterator& iterator) {
  const auto convert_row = [](const auto& start, const int64_t* bytes, int64_t count) {
    char* const target = start(0);
    const char* const source = start(1);
    const int64_t target_step = bytes[0], source_step = bytes[1];
    for (int64_t i = 0; i < count; ++i) {
      const at::opmath_type<Real> value = *reinterpret_cast<const Real*>(source + i * source_step);
      *reinterpret_cast<Integer*>(target + i * target_step) =
          static_cast<Integer>(saturating_cast<ConvertedThrough<Integer>>(value));
    }
  };
  iterator.for_each(by_rows(iterator, convert_row));
}

template <typename Integer>
void convert_from_any_float(at::TensorIterator& iterator) {
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, iterator.input_dtype(), "copy_",
                                  [&] { convert_to_integers<Integer, scalar_t>(iterator); });
}

}  // namespace

bool is_cast_to_integer(const Tensor& target, const Tensor& source) {
  return at::isIntegralType(target.scalar_type(), /*includeBool=*/false) &&
         (source.is_floating_point() || source.is_complex()) && target.layout() == at::kStrided &&
         source.layout() == at::kStrided && !target.is_neg() && !source._is_zerotensor();
}

void cast_to_integer(const Tensor& target, const Tensor& source) {
  // ATen makes this step, and warns that it drops the imaginary part.
  const bool is_widened = source.is_complex() || source.element_size() == 1;
  const at::ScalarType wide = source.dtype() == at::kComplexDouble ? at::kDouble : at::kFloat;
  const Tensor real = is_widened ? source.to(wide) : source.resolve_neg();
  at::TensorIterator iterator = at::TensorIteratorConfig()
                                    .add_output(target)
                                    .add_const_input(real)
                                    .resize_outputs(false)
                                    .check_all_same_dtype(false)
                                    .build();
  AT_DISPATCH_V2(target.scalar_type(), "copy_",
                 AT_WRAP([&] { convert_from_any_float<scalar_t>(iterator); }),
                 AT_EXPAND(AT_INTEGRAL_TYPES_V2));
}

bool needs_positive_nans(const Tensor& target, const Tensor& source) {
  return source.scalar_type() == at::kHalf && is_fp8(target.scalar_type());
}

Tensor with_positive_nans(const Tensor& source) {
  const bool has_none =
      source.is_non_overlapping_and_dense() &&
      kernels::all_finite(source.const_data_ptr(), source.numel(), kernels::Format::fp16);
  return has_none ? source : source.masked_fill(source.isnan(), NAN);
}

}  // namespace torch_ampdev::ops

// Searching, sorting and counting.
#include <ATen/native/Resize.h>

#include <span>

#include "ops/dtypes.h"
#include "ops/layouts.h"
#include "runtime/retyped.h"

namespace torch_ampdev::ops {
namespace {

// Text generation asks at each step which tokens of the vocabulary are among a few. ATen's loop
// looks its tensors' data up again for each pair, which took 8% of a small model's time.
std::optional<Tensor> isin_short_list(const Call& call, const Tensor& elements,
                                      const Tensor& wanted, bool /*assume_unique*/, bool inverts) {
  constexpr int64_t kShortList = 16;
  const Tensor out = call.destination();
  if (elements.dtype() != at::kLong || wanted.dtype() != at::kLong || out.dtype() != at::kBool ||
      wanted.numel() > kShortList || !elements.is_contiguous() || !wanted.is_contiguous() ||
      !out.is_contiguous() || out.is_alias_of(elements) || out.is_alias_of(wanted)) {
    return kLeaveToAten;
  }
  at::native::resize_output(out, elements.sizes());
  const std::span list(wanted.const_data_ptr<int64_t>(), wanted.numel());
  std::ranges::transform(
      std::span(elements.const_data_ptr<int64_t>(), elements.numel()), out.mutable_data_ptr<bool>(),
      [=](int64_t element) { return (std::ranges::find(list, element) != list.end()) != inverts; });
  return out;
}

std::optional<Tensor> histc_of_integers(const Tensor& self, int64_t bins, const Scalar& min,
                                        const Scalar& max) {
  if (!at::isIntegralType(self.scalar_type(), /*includeBool=*/false)) return kLeaveToAten;
  return at::histc(self.to(at::kDouble), bins, min, max).to(self.scalar_type());
}

void check_histc_dtype(const Tensor& self) {
  const at::ScalarType type = self.scalar_type();
  if (type == at::kHalf && runtime::is_cuda_mode()) {
    runtime::once_not_implemented([] { TORCH_CHECK(false, "HalfTensor is not supported"); });
  }
  const auto check = self.numel() == 0 ? check_dtype_as_cuda : check_kernel_dtype;
  check("histc", type, !is_16_bit_float(type));
}

// CUDA sorts all the values, so it takes bools, and has sort's error for complex numbers.
std::optional<Tensor> median_by_sorting(const Tensor& self) {
  const bool sorts = self.dtype() == at::kBool || (self.is_complex() && runtime::is_cuda_mode());
  if (!sorts || self.numel() == 0) return kLeaveToAten;
  const auto [sorted, _] = runtime::once_not_implemented([&] { return self.flatten().sort(); });
  return sorted[(self.numel() - 1) / 2].clone();
}

at::DimVector column_major(const Call& /*call*/, at::IntArrayRef sizes) { return {1, sizes[0]}; }

bool counts_floats(const Call& call) { return call.tensor("self").is_floating_point(); }
bool has_weights(const Call& call) { return call.tensor("weights").defined(); }

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.add(speed, {"isin.Tensor_Tensor_out"}, isin_short_list);
  // ATen takes any stride below 2 for 1.
  table.add(structure, {"median.dim_values", "nanmedian.dim_values"}, on_contiguous({"self"}));
  table.add(cuda_only, {"histc.*"}, histc_of_integers);
  table.add(cuda_only, {"median", "nanmedian"}, median_by_sorting);
  table.add(cuda_rule, {"nonzero_static.*"}, with_cuda_strides(column_major));
  table.add(cuda_rule, {"unique_dim", "unique_dim_consecutive", "unique_consecutive"},
            with_cuda_strides(row_major));

  table.check(cuda_rule, {"histc.*"}, check_histc_dtype);
  table.check(cuda_rule, {"histc.*"},
              alerts("_histc_cuda with floating point input", counts_floats));
  table.check(cuda_rule, {"bincount"}, alerts("_bincount_cuda", has_weights));
  table.check(cuda_rule, {"median.dim_values", "nanmedian.dim_values"},
              alerts("median CUDA with indices output"));
  table.check(cuda_rule,
              {"histogram.*", "_histogramdd_bin_edges", "_histogramdd_from_bin_cts",
               "_histogramdd_from_bin_tensors"},
              refuse_cpu_only_op);
  table.keep_small_calls_on_one_thread(
      {"max.dim", "max.dim_max", "min.dim", "min.dim_min", "sort.*", "topk.*"});
}

}  // namespace torch_ampdev::ops

// CUDA's scans hold 16-bit partial results in 16 bits, so their order decides the
// error. The orders here are those of ScanUtils.cuh.
#include "ops/pointwise/scan.h"

#include <ATen/Parallel.h>

#include <bit>

#include "kernels/address.h"
#include "kernels/elementwise/stepwise_sums.h"
#include "ops/copy.h"
#include "ops/prelude.h"

namespace torch_ampdev::ops {
namespace {

// How many elements of a row one CUDA block scans at a time. The unsigned wrap is CUDA's too.
int64_t scan_chunk(int64_t rows, int64_t length) {
  const auto log2_ceil = [](uint64_t n) { return static_cast<uint32_t>(std::bit_width(n - 1)); };
  return int64_t{2} << std::clamp((9 + log2_ceil(length) - log2_ceil(rows)) / 2, 4u, 9u);
}

void scan_in_place(const Tensor& values, int64_t dim, kernels::ScanStep step) {
  const int64_t length = values.size(dim);
  const int64_t inner = c10::multiply_integers(values.sizes().slice(dim + 1));
  const int64_t outer = values.numel() / (length * inner);
  const bool is_one_row = values.numel() == length;  // CUB's scan, for which one tree stands in.
  const int64_t chunk = is_one_row                ? length
                        : dim == values.dim() - 1 ? scan_chunk(outer, length)
                                                  : 0;
  const kernels::Format format = *format_of(values.scalar_type());
  void* const data = values.mutable_data_ptr();
  const int64_t grain = at::divup(at::internal::GRAIN_SIZE, length * inner);
  at::parallel_for(0, outer, grain, [&](int64_t begin, int64_t end) {
    for (; begin < end; ++begin) {
      void* const slab = kernels::element_at(data, begin * length * inner, format);
      kernels::scan({format, step, slab, length, inner, chunk});
    }
  });
}

template <kernels::ScanStep kStep>
std::optional<Tensor> scan_stepwise(const Call& call, const Tensor& self, int64_t dim,
                                    std::optional<at::ScalarType> wanted) {
  const Tensor out = call.destination();
  const at::ScalarType type = (out.defined() ? out : self).scalar_type();
  if (!is_16_bit_float(type) || wanted.value_or(type) != type || self.numel() <= 1)
    return kLeaveToAten;
  const Tensor values = at::empty(self.sizes(), type);
  copy_into(values, self);
  scan_in_place(values, at::maybe_wrap_dim(dim, self.dim()), kStep);
  return values;
}

// ATen's kernel writes the input's dtype, whatever `out` has.
void check_scan_destination(const Call& call, const Tensor& self) {
  const Tensor out = call.destination();
  TORCH_CHECK(!out.defined() || out.dtype() == self.dtype(), "logcumsumexp: expected out to be ",
              self.scalar_type(), ", but got ", out.scalar_type());
}

}  // namespace

Tensor cumsum_as_cuda(const Tensor& values, int64_t dim) {
  if (values.dtype() == at::kDouble) return values.cumsum(dim);
  const Tensor sums = values.clone(at::MemoryFormat::Contiguous);
  scan_in_place(sums, dim, kernels::ScanStep::add);
  return sums;
}

AMPDEV_HOST_KERNELS(table) {
  using enum kernels::ScanStep;
  table.add(cuda_rule, {"cumsum.out"}, scan_stepwise<add>);
  table.add(cuda_rule, {"cumprod.out"}, scan_stepwise<multiply>);
  table.check(structure, {"_logcumsumexp.*"}, check_scan_destination);
  table.add(cuda_rule, {"_logcumsumexp.*"}, scan_stepwise<log_add_exp>);
}

}  // namespace torch_ampdev::ops

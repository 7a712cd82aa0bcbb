// CUDA's softmax takes fp16 and gives fp32 in one op, which is how it runs under autocast.
#include <ATen/Parallel.h>

#include "kernels/address.h"
#include "kernels/elementwise/log_softmax.h"
#include "ops/copy.h"
#include "ops/requirements.h"

namespace torch_ampdev::ops {
namespace {

// Along the last dimension, the CPU rounds the sum and its logarithm to 16 bits.
Results log_softmax_in_float(const Tensor& self, int64_t dim) {
  if (!is_16_bit_float(self.scalar_type()) || self.numel() <= 1 ||
      at::maybe_wrap_dim(dim, self.dim()) != self.dim() - 1) {
    return kLeaveToAten;
  }
  const Tensor input = contiguous(self), output = at::empty(self.sizes(), self.scalar_type());
  const kernels::Format format = *format_of(self.scalar_type());
  const void* const from = input.const_data_ptr();
  void* const to = output.mutable_data_ptr();
  const int64_t width = self.size(-1);
  const int64_t grain = at::divup(at::internal::GRAIN_SIZE / 4, width);
  at::parallel_for(0, self.numel() / width, grain, [&](int64_t row, int64_t end) {
    for (; row < end; ++row) {
      kernels::log_softmax(kernels::element_at(from, row * width, format),
                           kernels::element_at(to, row * width, format), format, width);
    }
  });
  return Stack{output};
}

Results softmax_to_float(const Call& call) {
  const Tensor& self = call["self"].toTensor();
  if (!call["half_to_float"].toBool()) {
    return call.family().starts_with("_log") ? log_softmax_in_float(self, call["dim"].toInt())
                                             : kLeaveToAten;
  }
  TORCH_CHECK(self.scalar_type() == at::kHalf, "conversion is supported for Half type only");
  return call.run_cpu_kernel(
      call.with({{"self", cast_to(self, at::kFloat)}, {"half_to_float", false}}));
}

Results softmax_backward_to_half(const Call& call) {
  const Tensor& upstream = call["grad_output"].toTensor();
  const at::ScalarType input_type = call["input_dtype"].toScalarType();
  if (upstream.scalar_type() != at::kFloat || input_type != at::kHalf) return kLeaveToAten;
  const auto backward = call.family().starts_with("_log") ? at::_log_softmax_backward_data
                                                          : at::_softmax_backward_data;
  const Tensor wide =
      backward(upstream, call["output"].toTensor(), call["dim"].toInt(), at::kFloat);
  return Stack{cast_to(wide, at::kHalf)};
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  const bridge::Names forward = {"_softmax.*", "_log_softmax.*"};
  const bridge::Names backward = {"_softmax_backward_data.*", "_log_softmax_backward_data.*"};
  table.add(cuda_only, forward, on_contiguous({"out"}, softmax_to_float));
  table.add(cuda_only, backward, on_contiguous({"out", "grad_input"}, softmax_backward_to_half));
  table.keep_small_calls_on_one_thread(forward);
  table.keep_small_calls_on_one_thread(backward);
}

}  // namespace torch_ampdev::ops

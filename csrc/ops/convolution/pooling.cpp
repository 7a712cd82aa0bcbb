#include "ops/alerts.h"
#include "ops/copy.h"
#include "ops/dtypes.h"
#include "ops/layouts.h"
#include "ops/widen.h"

namespace torch_ampdev::ops {
namespace {

// ATen compares whole vectors only if the channels are last, which repays both copies.
Results max_pool_across_channels(const Call& call, const Tensor& input) {
  constexpr int64_t kMinChannels = 16;
  if (!is_16_bit_float(input.scalar_type()) || input.dim() != 4 || input.size(1) < kMinChannels ||
      input.size(2) <= 1 || input.suggest_memory_format() != at::MemoryFormat::Contiguous) {
    return kLeaveToAten;
  }
  Stack results =
      call.run_cpu_kernel(call.with({{"self", contiguous(input, at::MemoryFormat::ChannelsLast)}}));
  for (IValue& result : results) result = result.toTensor().clone(at::MemoryFormat::Contiguous);
  return results;
}

// A dilated window can lie wholly in the padding, and then its index is outside the image. CUDA
// only compares the indices with each pixel's, where the CPU writes through all but -1.
Results skip_stray_indices(const Call& call, const Tensor& /*upstream*/, const Tensor& input) {
  const Tensor indices = call.tensor("indices");
  if (input.dim() < 2 || indices.numel() == 0 || indices.dtype() != at::kLong) return kLeaveToAten;
  const int64_t pixels = input.size(-2) * input.size(-1);
  const auto [least, greatest] = at::aminmax(indices);
  if (least.item<int64_t>() >= 0 && greatest.item<int64_t>() < pixels) return kLeaveToAten;
  const Tensor is_stray = indices.lt(0) | indices.ge(pixels);
  return call.run_cpu_kernel(call.with({{"indices", indices.masked_fill(is_stray, -1)}}));
}

Results average_any_empty(const Call& call) { return run_if_empty(call, is_not_floating); }

// The CPU has no 16-bit kernel, or sums in 16 bits.
Results average_in_float(const Call& call) {
  Results results = average_any_empty(call);
  return results ? results : widen_to_float(call);
}

void check_unpooling_indices(const Tensor& self, const Tensor& indices) {
  TORCH_CHECK(self.sizes() == indices.sizes(), "Expected shape of indices to be: ", self.sizes(),
              " but got: ", indices.sizes());
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.add(speed, {"max_pool2d_with_indices"}, max_pool_across_channels);
  table.add(cuda_rule, {"max_pool2d_with_indices_backward.*"}, skip_stray_indices);
  table.add(cuda_rule, {"avg_pool2d.*"}, average_any_empty);
  table.add(
      cuda_rule,
      {"avg_pool3d.*", "avg_pool3d_backward.*", "_adaptive_avg_pool3d", "adaptive_avg_pool3d.out"},
      on_contiguous({"out", "grad_input"}, average_in_float));
  // The CPU places the windows in 16 bits.
  table.add(cuda_rule, {"fractional_max_pool2d.*", "fractional_max_pool3d.*"},
            on_contiguous({"output", "indices"}, widen_to_float));
  table.add(cuda_rule, {"max_unpool2d.*"}, with_cuda_strides(row_major, 0, on_contiguous({"out"})));
  table.check(cuda_rule, {"max_unpool2d.*", "max_unpool3d.*"}, check_unpooling_indices);

  for (const auto& [op, kernel] :
       {std::pair{"avg_pool2d.*", "avg_pool2d_out_cuda_frame"},
        {"avg_pool3d.*", "avg_pool3d_out_cuda"},
        {"max_pool2d_with_indices.*", "max_pool2d_with_indices_out_cuda_frame"},
        {"max_pool3d_with_indices.*", "max_pool3d_with_indices_out_frame"}}) {
    table.check(cuda_rule, {op}, lacks(kernel, is_integer));
  }
  for (const auto& [op, kernel] :
       {std::pair{"avg_pool3d_backward.*", "avg_pool3d_backward_cuda"},
        {"_adaptive_avg_pool2d_backward", "adaptive_avg_pool2d_backward_cuda"},
        {"_adaptive_avg_pool3d_backward", "adaptive_avg_pool3d_backward_cuda"},
        {"adaptive_max_pool2d_backward.*", "adaptive_max_pool2d_backward_cuda"},
        {"fractional_max_pool2d_backward.*", "fractional_max_pool2d_backward_cuda"},
        {"fractional_max_pool3d_backward.*", "fractional_max_pool3d_backward_cuda"}}) {
    table.check(cuda_rule, {op}, alerts(kernel));
  }
  table.check(cuda_rule, {"max_pool3d_with_indices_backward.*"},
              alerts_as_cuda("max_pool3d_with_indices_backward_cuda"));
  table.check(cuda_rule, {"adaptive_avg_pool3d_backward.grad_input"},
              alerts_as_cuda("adaptive_avg_pool3d_backward_out_cuda"));
}

}  // namespace torch_ampdev::ops

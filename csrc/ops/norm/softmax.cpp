// CUDA's softmax takes fp16 and gives fp32 in one op, which is how it runs under autocast.
#include "ops/copy.h"
#include "ops/requirements.h"

namespace torch_ampdev::ops {
namespace {

Results softmax_to_float(const Call& call) {
  if (!call["half_to_float"].toBool()) return kLeaveToAten;
  const Tensor& self = call["self"].toTensor();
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

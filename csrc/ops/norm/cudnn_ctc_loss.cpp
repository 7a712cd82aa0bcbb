// cuDNN's CTC loss. Unlike CUDA's own it is deterministic, takes a softmax of its input, and gives
// 0 for a target that cannot be aligned.
#include "ops/requirements.h"

namespace torch_ampdev::ops {
namespace {

std::vector<int64_t> ctc_lengths(const IValue& lengths) {
  return integers_of(lengths.isTensor() ? IValue(lengths.toTensor().cpu()) : lengths);
}

bool suits_cudnn_ctc_loss(const Tensor& log_probs, const Tensor& targets,
                          const IValue& input_lengths, const IValue& target_lengths,
                          int64_t blank) {
  const auto is_int32 = [](const IValue& value) { return value.toTensor().dtype() == at::kInt; };
  if (!runtime::is_cuda_mode() || !at::globalContext().userEnabledCuDNN() || blank != 0 ||
      !runtime::is_ours(log_probs.device()) || log_probs.dim() != 3 ||
      log_probs.dtype() != at::kFloat || targets.dim() != 1 || targets.dtype() != at::kInt ||
      !targets.is_contiguous() ||
      !(input_lengths.isTensor() ? is_int32(input_lengths) && is_int32(target_lengths)
                                 : targets.is_cpu())) {
    return false;
  }
  constexpr int64_t kLongestTarget = 255;
  const int64_t steps = log_probs.size(0);
  return std::ranges::all_of(ctc_lengths(input_lengths), [&](int64_t n) { return n == steps; }) &&
         std::ranges::all_of(ctc_lengths(target_lengths),
                             [&](int64_t n) { return n <= std::min(steps, kLongestTarget); });
}

std::tuple<Tensor, Tensor> ctc_loss_and_gradient(const Tensor& scores, const Tensor& targets,
                                                 const IValue& input_lengths,
                                                 const IValue& target_lengths, int64_t blank) {
  TORCH_CHECK(scores.dim() == 3 && scores.dtype() == at::kFloat && targets.dim() == 1 &&
                  targets.dtype() == at::kInt,
              "cudnn_ctc_loss takes 3-D float32 log_probs and 1-D int32 targets, but got ",
              scores.dim(), "-D ", scores.scalar_type(), " and ", targets.dim(), "-D ",
              targets.scalar_type());
  TORCH_CHECK(blank == 0, "blank must be label 0 for cudnn_ctc_loss");
  const std::vector<int64_t> steps = integers_of(input_lengths),
                             labels = integers_of(target_lengths);
  // ATen misreads expanded targets.
  const Tensor log_probs = scores.log_softmax(2), dense = targets.contiguous();
  const auto [loss, log_alpha] = at::_ctc_loss(log_probs, dense, steps, labels);
  return {loss.masked_fill(loss.isinf(), 0),
          at::_ctc_loss_backward(at::ones_like(loss), log_probs, dense, steps, labels, loss,
                                 log_alpha, blank, /*zero_infinity=*/true)};
}

}  // namespace

AMPDEV_DEVICE_OPS(table) { table.add(cuda_only, {"_use_cudnn_ctc_loss.*"}, suits_cudnn_ctc_loss); }

AMPDEV_HOST_KERNELS(table) {
  table.add(cuda_only, {"_cudnn_ctc_loss", "_cudnn_ctc_loss.Tensor"}, ctc_loss_and_gradient);
}

}  // namespace torch_ampdev::ops

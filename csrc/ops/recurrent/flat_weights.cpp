// cuDNN keeps an RNN's weights in one buffer. Our kernels do not need that, but programs see it:
// the weights share a storage, which safetensors refuses to save.
#include "ops/recurrent/flat_weights.h"

#include <ATen/TensorSubclassLikeUtils.h>

#include "ops/prelude.h"

namespace torch_ampdev::ops {
namespace {

// The matrices come first, and then the biases.
std::vector<Tensor> in_buffer_order(at::TensorList weights) {
  std::vector<Tensor> ordered = weights.vec();
  std::ranges::stable_partition(ordered, [](const Tensor& weight) { return weight.dim() > 1; });
  return ordered;
}

Tensor flatten_rnn_weights(at::TensorList weights) {
  const std::vector<Tensor> ordered = in_buffer_order(weights);
  std::vector<Tensor> values;
  for (const Tensor& weight : ordered) {
    TORCH_CHECK(weight.dtype() == weights[0].dtype(),
                "_cudnn_rnn_flatten_weight: the weights must have one dtype, but got ",
                weights[0].scalar_type(), " and ", weight.scalar_type());
    values.push_back(weight.flatten());
  }
  const Tensor buffer = at::cat(values);
  int64_t offset = 0;
  for (const Tensor& weight : ordered) {
    weight.set_(buffer.narrow(0, offset, weight.numel()).view(weight.sizes()));
    offset += weight.numel();
  }
  return buffer;
}

}  // namespace

void warn_if_weights_are_scattered(at::TensorList weights) {
  if (at::areAnyTensorSubclassLike(weights)) return;  // These may have no memory to look at.
  int64_t offset = 0;
  for (const Tensor& weight : in_buffer_order(weights)) {
    if (!weight.is_alias_of(weights[0]) || weight.storage_offset() != offset) {
      TORCH_WARN(
          "RNN module weights are not part of single contiguous chunk of memory. This means they "
          "need to be compacted at every call, possibly greatly increasing memory usage. To "
          "compact weights again call flatten_parameters().");
      return;
    }
    offset += weight.numel();
  }
}

AMPDEV_DEVICE_OPS(table) {
  table.add(cuda_only, {"_cudnn_rnn_flatten_weight"}, flatten_rnn_weights);
}

}  // namespace torch_ampdev::ops

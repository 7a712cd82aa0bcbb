// The cuDNN ops that programs call by name.
#include "ops/prelude.h"

namespace torch_ampdev::ops {
namespace {

Tensor cudnn_convolve(const Arguments& call, const Tensor& input, const Tensor& weight,
                      at::IntArrayRef padding) {
  const IValue& output_padding = call.find("output_padding");
  const bool is_transposed = !output_padding.isNone();
  return at::_convolution(
      input, weight, {}, call["stride"].toDimVector(), padding, call["dilation"].toDimVector(),
      is_transposed,
      is_transposed ? output_padding.toDimVector() : at::DimVector(padding.size(), 0),
      call["groups"].toInt(), call["benchmark"].toBool(), call["deterministic"].toBool(),
      /*cudnn_enabled=*/true, call["allow_tf32"].toBool());
}

}  // namespace

AMPDEV_DEVICE_OPS(table) {
  table.add(cuda_only, {"cudnn_convolution.*", "cudnn_convolution_transpose"}, cudnn_convolve);
}

}  // namespace torch_ampdev::ops

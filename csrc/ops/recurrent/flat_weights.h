#pragma once

#include <ATen/core/Tensor.h>

namespace torch_ampdev::ops {

// cuDNN's warning, unless the weights lie in one buffer as flatten_parameters() leaves them.
void warn_if_weights_are_scattered(at::TensorList weights);

}  // namespace torch_ampdev::ops

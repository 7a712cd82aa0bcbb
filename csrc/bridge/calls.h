// Work that is one launch on a GPU, but several ops here, or none.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

namespace torch_ampdev::bridge {

// It may be kept, and run again on other tensors with the same layouts. So it must use only those
// that it is given.
using CallBody =
    std::function<std::vector<at::Tensor>(at::TensorList read, at::TensorList written)>;

// No interceptor sees the ops inside `body`, but that of shapes only, which knows no such launch.
std::vector<at::Tensor> launch_call(c10::Device device, at::TensorList read, at::TensorList written,
                                    CallBody body);

}  // namespace torch_ampdev::bridge

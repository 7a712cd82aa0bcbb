#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

namespace torch_ampdev::host {

// An optional argument may also be absent by being undefined.
inline bool is_given(const std::optional<at::Tensor>& tensor) {
  return tensor && tensor->defined();
}

}  // namespace torch_ampdev::host

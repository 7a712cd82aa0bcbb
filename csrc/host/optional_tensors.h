#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

namespace torch_ampdev::host {

// An optional argument may also be absent by being undefined.
inline bool is_given(const std::optional<at::Tensor>& tensor) {
  return tensor && tensor->defined();
}

// Gives a kernel each tensor's values in order, or null if it is absent. It keeps any copy alive.
class ContiguousValues {
 public:
  const void* operator()(const std::optional<at::Tensor>& tensor) {
    return is_given(tensor) ? kept_.emplace_back(tensor->contiguous()).const_data_ptr() : nullptr;
  }

 private:
  c10::SmallVector<at::Tensor, 5> kept_;
};

}  // namespace torch_ampdev::host

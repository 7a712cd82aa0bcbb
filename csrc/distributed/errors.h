// Refusals whose type on a GPU is not the one that earlier releases raised. Python sees both.
#pragma once

#include <c10/util/Exception.h>

namespace torch_ampdev::distributed {

template <typename OnGpu, typename Earlier>
struct Retyped : OnGpu {
  explicit Retyped(const std::string& message) : OnGpu(message) {}
  const char* what() const noexcept override { return this->what_without_backtrace(); }
};

using ValueAndRuntimeError = Retyped<c10::ValueError, c10::Error>;
using TypeAndRuntimeError = Retyped<c10::TypeError, c10::Error>;
using RuntimeAndValueError = Retyped<c10::Error, c10::ValueError>;

}  // namespace torch_ampdev::distributed

#pragma once

#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/version.h>

namespace torch_ampdev::compat {

// c10's interface, with the methods that only some releases have.
struct DeviceGuardBase : c10::impl::DeviceGuardImplInterface {
  virtual bool isStreamCapturing(const c10::Stream& stream) const = 0;  // Older ones never ask.

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 11
  void* getStreamNativeHandle(c10::Stream stream) const override {
    return reinterpret_cast<void*>(stream.id());
  }
#endif
};

// The lowest bit is named BACKEND_DEFAULT in older releases, and TIMING in newer ones.
inline bool is_timed(c10::EventFlag flag) { return static_cast<int>(flag) & 1; }

}  // namespace torch_ampdev::compat

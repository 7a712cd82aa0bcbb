#pragma once

#include <c10/core/Stream.h>

namespace torch_ampdev::runtime {

// Tells c10 about the devices, their streams and their events.
void register_guard();

// This thread's, on a device that exists.
c10::StreamId current_stream_id(c10::DeviceIndex index);
inline c10::Stream current_stream(c10::Device device) {
  return c10::Stream(c10::Stream::UNSAFE, device, current_stream_id(device.index()));
}

// Sets what synchronizing a device waits for. Only collectives outlast the call that starts them.
void on_synchronize(void (*wait)(c10::DeviceIndex));

}  // namespace torch_ampdev::runtime

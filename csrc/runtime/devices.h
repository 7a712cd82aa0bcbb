#pragma once

#include <c10/core/Device.h>

namespace torch_ampdev::runtime {

c10::DeviceIndex device_count();
// Hides, for good, the devices from this index on.
void limit_device_count(c10::DeviceIndex count);

// Each thread has its own current device.
c10::Device current_device();
void set_current_device(c10::DeviceIndex index);

// The device with this index, where -1 means the current one. Throws if there is none.
c10::Device resolve_device(c10::DeviceIndex index);
[[noreturn]] void refuse_device(int64_t index);

// Marks the device as used by this process. As on CUDA, that throws in a child that was forked
// after the parent's first use.
void mark_in_use();
bool is_in_use();
bool is_in_bad_fork();

}  // namespace torch_ampdev::runtime

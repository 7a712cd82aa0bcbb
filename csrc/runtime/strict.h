#pragma once

namespace torch_ampdev::runtime {

// In strict mode a hazard is an error, and a device-side assert loses the device.
bool is_strict();
void set_strict(bool is_on);

}  // namespace torch_ampdev::runtime

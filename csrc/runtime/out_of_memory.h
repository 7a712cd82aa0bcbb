#pragma once

#include <c10/core/Device.h>

#include <functional>

namespace torch_ampdev::runtime {

// It is told the device, the segment's size, the bytes allowed and the bytes free.
using OutOfMemoryObserver = std::function<void(int64_t, size_t, size_t, size_t)>;
void add_out_of_memory_observer(OutOfMemoryObserver observer);

// For a request that hit the ledger's limit. Throws c10::OutOfMemoryError unless it was granted.
void report_shortage(c10::Device device, size_t bytes, bool was_granted);

[[noreturn]] void throw_host_out_of_memory(c10::Device device, size_t bytes);

}  // namespace torch_ampdev::runtime

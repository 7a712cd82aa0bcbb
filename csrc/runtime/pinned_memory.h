#pragma once

#include <c10/core/Allocator.h>

namespace torch_ampdev::runtime {

// Pinned memory is ordinary host memory whose ranges are remembered: the device needs no locked
// pages, but programs and torch itself ask whether a tensor is pinned.
c10::Allocator* pinned_allocator();

// The start of the pinned range that has this byte, or null.
const void* pinned_block_of(const void* data);
inline bool is_pinned(const void* data) { return pinned_block_of(data) != nullptr; }

// For memory that the program owns. Each is false, and does nothing, if the range overlaps a pinned
// one, or if `pin` was not given the address.
bool pin(uintptr_t address, size_t bytes);
bool unpin(uintptr_t address);

void register_pinned_allocator();

}  // namespace torch_ampdev::runtime

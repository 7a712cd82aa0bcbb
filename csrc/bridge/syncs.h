// The ops for which a GPU's host waits: for a value, for a result's size, or for a copy.
#pragma once

#include "bridge/arguments.h"

namespace torch_ampdev::bridge {

bool may_wait(std::string_view family);
bool makes_host_wait(const Arguments& call);

// As torch's sync debug mode counts them. It misses the waits inside Thrust.
int count_syncs(const Arguments& call);

// Whether the op copies between the device and host memory that is not pinned.
bool copies_pageable_memory(const Arguments& call);

std::vector<Selector> sync_selectors();

}  // namespace torch_ampdev::bridge

// PYTORCH_CUDA_ALLOC_CONF and PYTORCH_ALLOC_CONF, which c10 parses.
#pragma once

#include <cstddef>

namespace torch_ampdev::runtime {

// From now on, the ledgers follow c10's setter.
void follow_allocator_settings();

// Programs set the variables after `import torch`, so the device's first use reads them. A bad
// value throws in CUDA mode, and warns under "ampdev".
void read_allocator_settings();

// The statistics keep this value, whatever the setter does later.
size_t first_max_split_size();

}  // namespace torch_ampdev::runtime

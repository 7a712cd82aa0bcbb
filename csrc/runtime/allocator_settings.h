// PYTORCH_CUDA_ALLOC_CONF and PYTORCH_ALLOC_CONF, which c10 parses.
#pragma once

namespace torch_ampdev::runtime {

// From now on, the ledgers follow c10's setter.
void follow_allocator_settings();

// Programs set the variables after `import torch`, so the first allocation reads them. A bad value
// throws in CUDA mode, and warns under "ampdev".
void read_allocator_settings();

}  // namespace torch_ampdev::runtime

#pragma once

#include "distributed/request.h"

namespace torch_ampdev::distributed {

// Throws what ProcessGroupNCCL would, if the group goes by that name. Under "ampdev" it warns of
// those refusals that are not simply NCCL's lack of one of gloo's features.
void check_as_nccl(const Request& request, c10::Device device);

}  // namespace torch_ampdev::distributed

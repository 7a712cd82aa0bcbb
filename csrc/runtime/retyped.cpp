#include "runtime/retyped.h"

namespace torch_ampdev::runtime {

void (*raise_in_python)(const char* name, const char* message) = nullptr;

}  // namespace torch_ampdev::runtime

// Hazards: what goes on here, and would not go well on a GPU.
#pragma once

#include <c10/util/Exception.h>

#include <string>

#include "runtime/identity.h"

namespace torch_ampdev::runtime {

// A HazardWarning in a Python program, and otherwise one of c10's warnings. It may take the GIL.
void warn_of_hazard(const std::string& message);
void set_hazard_handler(void (*handler)(const std::string&));

// Warns that a GPU would raise an error with this text.
void warn_of_refusal(const std::string& reason);

}  // namespace torch_ampdev::runtime

// TORCH_CHECK for what a GPU refuses and an earlier release ran. Under "ampdev" it only warns.
#define AMPDEV_CHECK_AS_CUDA(condition, ...)                              \
  do {                                                                    \
    if (!(condition)) {                                                   \
      TORCH_CHECK(!::torch_ampdev::runtime::is_cuda_mode(), __VA_ARGS__); \
      ::torch_ampdev::runtime::warn_of_refusal(::c10::str(__VA_ARGS__));  \
    }                                                                     \
  } while (false)

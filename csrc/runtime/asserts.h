// What a failed device-side assert leaves behind. On a GPU it ends the process's CUDA context.
#pragma once

#include <string>

namespace torch_ampdev::runtime {

struct FailedAssert {
  std::string op;
  std::string cause;
  bool is_index_error = false;  // Whether the error that it raises is an IndexError too.
};

// Throws, and makes the next use of the device a hazard. In strict mode it returns, as a launch
// does on a GPU, and the next sync loses the device.
void record_failed_assert(const FailedAssert& failure);

// Whether check_for_failed_assert has anything to do.
bool has_failed_assert();

// For each use of the device. `waits` says whether a GPU's host would wait for it.
void check_for_failed_assert(bool waits);

// Makes the device as good as new. That is for tests.
void forget_failed_assert();

// What a Python program adds. They may take the GIL.
struct AssertHooks {
  std::string (*find_users_line)();
  void (*throw_index_error)(const std::string& message);  // One that is an AcceleratorError too.
};

void set_assert_hooks(AssertHooks hooks);

}  // namespace torch_ampdev::runtime

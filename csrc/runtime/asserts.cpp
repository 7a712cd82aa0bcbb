#include "runtime/asserts.h"

#include <atomic>
#include <iostream>
#include <optional>
#include <utility>

#include "ampdrv/fork_safe_mutex.h"
#include "runtime/hazards.h"
#include "runtime/strict.h"

namespace torch_ampdev::runtime {
namespace {

constexpr const char* kTriggered = "CUDA error: device-side assert triggered\n";
constexpr int kCudaErrorAssert = 710;

enum class Health {
  sound,
  raised,   // The call has raised, and the program went on.
  pending,  // The call has returned, and the host has not waited since.
  lost,
};

std::atomic<Health> health = Health::sound;
std::string& description = *new std::string;  // Leaked: ops may run after static destructors.
AssertHooks assert_hooks{
    [] { return std::string(); },
    [](const std::string& message) { C10_THROW_ERROR(IndexError, message); },
};

std::mutex& description_mutex() { return ampdrv::fork_safe_mutex<FailedAssert>(); }

[[noreturn]] void throw_assert(const std::string& message) {
  throw c10::AcceleratorError({__func__, __FILE__, __LINE__}, kCudaErrorAssert,
                              kTriggered + message);
}

}  // namespace

void record_failed_assert(const FailedAssert& failure) {
  const std::string line = assert_hooks.find_users_line();
  const std::string text =
      c10::str(failure.cause, " (in ", failure.op, line.empty() ? "" : ", called at ", line, ")");
  const bool defers = is_strict();
  {
    const std::lock_guard lock(description_mutex());
    if (defers && health != Health::sound) return;  // It may only follow from the first.
    description = text;
    health = defers ? Health::pending : Health::raised;
  }
  if (defers) {
    // As a GPU does. The program may end without a sync.
    std::cerr << "torch_ampdev: device-side assert: " + text + "\n";
    return;
  }
  if (failure.is_index_error) assert_hooks.throw_index_error(kTriggered + text);
  throw_assert(text);
}

bool has_failed_assert() { return health != Health::sound; }

void check_for_failed_assert(bool waits) {
  if (!has_failed_assert()) return;
  std::unique_lock lock(description_mutex());
  const Health found = health;
  if (found == Health::sound || (found == Health::pending && !waits)) return;
  health = found == Health::raised ? Health::sound : Health::lost;
  const std::string text = description;
  lock.unlock();
  if (found != Health::raised) {
    throw_assert(text +
                 "\nIn strict mode, as on a GPU, the device is lost until the process ends.");
  }
  warn_of_hazard("The device is used after a device-side assert: " + text +
                 ". On a GPU every later call fails until the process ends. Check the values "
                 "before the call, or make it in a process of its own.");
}

void forget_failed_assert() { health = Health::sound; }

void set_assert_hooks(AssertHooks hooks) { assert_hooks = hooks; }

}  // namespace torch_ampdev::runtime

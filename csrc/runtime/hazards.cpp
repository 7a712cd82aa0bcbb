#include "runtime/hazards.h"

#include <atomic>

#include "runtime/rehearsal.h"
#include "runtime/strict.h"

namespace torch_ampdev::runtime {
namespace {

void warn_through_c10(const std::string& message) {
  TORCH_CHECK(!is_strict(), message);
  TORCH_WARN(message);
}

std::atomic<void (*)(const std::string&)> hazard_handler = &warn_through_c10;
std::atomic<bool> strict = false;

}  // namespace

bool is_strict() { return strict; }

void set_strict(bool is_on) { strict = is_on; }

void warn_of_hazard(const std::string& message) {
  if (!Rehearsal::current()) hazard_handler.load()(message);
}

void set_hazard_handler(void (*handler)(const std::string&)) { hazard_handler = handler; }

void warn_of_refusal(const std::string& reason) {
  warn_of_hazard("A GPU refuses this call, and so does CUDA mode: " + reason);
}

}  // namespace torch_ampdev::runtime

#include "observers/sleep.h"

#include "bridge/launch.h"
#include "runtime/devices.h"
#include "runtime/guard.h"
#include "runtime/streams.h"

namespace torch_ampdev::observers {
namespace {

bridge::Stack outlast_sleeps_if_waiting(const bridge::Launch& launch,
                                        c10::function_ref<bridge::Stack()> proceed) {
  if (launch.waits) runtime::outlast_sleeps(launch.stream);
  return proceed();
}

}  // namespace

void sleep_on_current_stream(double seconds) {
  runtime::mark_in_use();
  runtime::note_overlap();  // A program sleeps to bring out a race.
  static std::once_flag once;
  std::call_once(once, [] {
    bridge::add_interceptor(std::make_shared<bridge::Interceptor>(&outlast_sleeps_if_waiting));
  });
  runtime::sleep_on(runtime::current_stream(runtime::current_device()),
                    std::chrono::duration<double>(seconds));
}

}  // namespace torch_ampdev::observers

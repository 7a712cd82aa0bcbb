#include "observers/syncs.h"

#include "bridge/launch.h"
#include "bridge/syncs.h"
#include "runtime/streams.h"

namespace torch_ampdev::observers {
namespace {

std::atomic<SyncDebugMode> debug_mode = SyncDebugMode::quiet;
std::atomic<void (*)(const std::string&, int)> sync_handler = nullptr;

void note_wait(std::string_view call, int counted) {
  constexpr const char* kMessage = "called a synchronizing CUDA operation";
  for (int sync = 0; sync < counted; ++sync) {
    TORCH_CHECK(debug_mode != SyncDebugMode::error, kMessage);
    if (debug_mode == SyncDebugMode::warn) TORCH_WARN(kMessage);
  }
  if (const auto handler = sync_handler.load()) handler(std::string(call), std::max(counted, 1));
}

class SyncListener final : public runtime::StreamListener {
  void on_synchronize(const runtime::Awaited& work) override {
    note_wait("synchronize", /*counted=*/work.stream && !work.event);
  }
};

bridge::Stack note_launch(const bridge::Launch& launch,
                          c10::function_ref<bridge::Stack()> proceed) {
  const bridge::Arguments call{launch.op, launch.arguments};
  if (launch.waits) note_wait(call.family(), bridge::count_syncs(call));
  return proceed();
}

// With nobody to tell, launches pay nothing.
void listen_if_needed() {
  static const auto& interceptor = *[] {
    runtime::add_stream_listener(new SyncListener);
    return new auto(std::make_shared<const bridge::Interceptor>(note_launch));
  }();
  bridge::remove_interceptor(interceptor);
  if (debug_mode != SyncDebugMode::quiet || sync_handler) bridge::add_interceptor(interceptor);
}

}  // namespace

SyncDebugMode sync_debug_mode() { return debug_mode; }

void set_sync_debug_mode(SyncDebugMode mode) {
  debug_mode = mode;
  listen_if_needed();
}

void set_sync_handler(void (*handler)(const std::string&, int)) {
  sync_handler = handler;
  listen_if_needed();
}

}  // namespace torch_ampdev::observers

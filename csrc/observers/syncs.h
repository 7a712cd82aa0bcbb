// torch's sync debug mode, and a feed of the host's waits for the report.
#pragma once

#include <string>

namespace torch_ampdev::observers {

enum class SyncDebugMode { quiet, warn, error };

SyncDebugMode sync_debug_mode();
void set_sync_debug_mode(SyncDebugMode mode);

// It also hears of the waits that the debug mode overlooks. It may take the GIL. Null ends it.
void set_sync_handler(void (*handler)(const std::string& call, int count));

}  // namespace torch_ampdev::observers

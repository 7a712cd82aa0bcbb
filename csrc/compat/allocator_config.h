// c10's parser of PYTORCH_CUDA_ALLOC_CONF. Only one source file may include this.
#pragma once

#include <c10/core/AllocatorConfig.h>

#include <functional>

#include "compat/release.h"

namespace torch_ampdev::compat {

using AllocatorConfig = c10::CachingAllocator::AcceleratorAllocatorConfig;

template <typename Config = AllocatorConfig>
size_t large_segment_size() {
  if constexpr (requires { Config::large_segment_size(); }) {
    return Config::large_segment_size();
  } else {
    return size_t{20} << 20;
  }
}

using SettingsHook = std::function<void(const std::string&)>;

#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 11
// The hook is private, and an explicit instantiation is the legal way to name it.
SettingsHook& settings_hook();
template <SettingsHook* kHook>
struct SettingsHookAccess {
  friend SettingsHook& settings_hook() { return *kHook; }
};
template struct SettingsHookAccess<&AllocatorConfig::device_config_parser_hook_>;
#else
inline SettingsHook& settings_hook() { return AllocatorConfig::getConfigParserHook(); }
#endif

// Calls `listener` with the text whenever a program changes the settings. A CPU build learns the
// keys that only CUDA's allocator has.
inline void listen_to_allocator_settings(void (*listener)(const std::string&)) {
  AllocatorConfig::getMutableKeys().insert(
      {"backend", "release_lock_on_cudamalloc", "pinned_use_cuda_host_register",
       "graph_capture_record_stream_reuse", "pinned_reserve_segment_size_mb",
       "pinned_num_register_threads", "per_process_memory_fraction"});
  if (is_torch_at_least(2, 12)) {
    AllocatorConfig::getMutableKeys().insert({"pinned_free_catch_all", "throw_on_cudamalloc_oom"});
  }
  SettingsHook& hook = settings_hook();
  hook = [listener, stock = hook](const std::string& text) {
    if (stock) stock(text);
    listener(text);
  };
}

}  // namespace torch_ampdev::compat

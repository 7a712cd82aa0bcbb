// The settings and figures of torch's allocators that only some releases have.
#pragma once

#include <c10/core/AllocatorConfig.h>
#include <c10/core/CachingDeviceAllocator.h>

#include <array>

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

// Calls `listener` with the text whenever a program changes the settings. A CPU build learns the
// keys that only CUDA's allocator has.
inline void listen_to_allocator_settings(void (*listener)(const std::string&)) {
  AllocatorConfig::getMutableKeys().insert(
      {"backend", "release_lock_on_cudamalloc", "pinned_use_cuda_host_register",
       "graph_capture_record_stream_reuse", "pinned_reserve_segment_size_mb",
       "pinned_num_register_threads", "per_process_memory_fraction"});
  if (is_torch_at_least(2, 13)) {
    AllocatorConfig::getMutableKeys().insert({"pinned_free_catch_all", "throw_on_cudamalloc_oom"});
  }
  auto& hook = AllocatorConfig::getConfigParserHook();
  hook = [listener, stock = hook](const std::string& text) {
    if (stock) stock(text);
    listener(text);
  };
}

template <typename Stats>
inline constexpr bool kHasPrivatePools =
    requires(Stats stats) { stats.reserved_bytes_by_private_pools; };
inline constexpr bool kReportsPrivatePools =
    kHasPrivatePools<c10::CachingDeviceAllocator::DeviceStats>;

template <typename Stats>
inline constexpr bool kHasRejections = requires(Stats stats) { stats.num_oom_rejections; };
inline constexpr bool kReportsRejections = kHasRejections<c10::CachingDeviceAllocator::DeviceStats>;

// Earlier, a pinned block that no stream has used still counts as active once it is freed.
inline constexpr bool kFreedPinnedBlocksAreInactive = is_torch_at_least(2, 13);

}  // namespace torch_ampdev::compat

// The figures of torch's allocators that only some releases have.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include "compat/release.h"

namespace torch_ampdev::compat {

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

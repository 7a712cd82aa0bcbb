// Where CUDA's attention changes between torch releases.
#pragma once

#include "compat/release.h"

namespace torch_ampdev::compat {

// cuDNN reads an fp32 mask as if it had the query's dtype.
inline constexpr bool kCudnnMisreadsFloatMask = !is_torch_at_least(2, 14);

inline constexpr bool kCudnnNeedsDropoutInSixteenths = is_torch_at_least(2, 12);
inline constexpr bool kCudnnDeclinesHugeBatches = is_torch_at_least(2, 13);

inline constexpr bool kEfficientAttentionTakesGroups = is_torch_at_least(2, 14);
inline constexpr bool kEfficientAttentionDeclinesOddOffsets = is_torch_at_least(2, 14);

// One head of keys and values serves every query head, even without enable_gqa.
inline constexpr bool kAttentionBroadcastsOneKeyHead = is_torch_at_least(2, 14);

inline constexpr bool kRefusesCausalAttentionWithMask = is_torch_at_least(2, 14);

}  // namespace torch_ampdev::compat

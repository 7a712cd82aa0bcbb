// What each of CUDA's attention backends asks of a call, in the order of sdp_utils.cpp.
#pragma once

#include <ATen/native/transformers/sdp_utils_cpp.h>

#include <string>

namespace torch_ampdev::ops {

// The most batch items or heads that a launch grid has room for.
inline constexpr int64_t kMostAttentionBlocks = 65535;

// "ampdev" goes on running what it ran, so it also needs the rules that it was released with.
enum class AttentionRules { of_card, as_released };

// If the backend refuses, and `reason` is given, that receives CUDA's words.
bool backend_takes(at::SDPBackend backend, const sdp::sdp_params& call, AttentionRules rules,
                   std::string* reason = nullptr);

// Whether our one kernel can run a dense call, which it may though no backend of CUDA's does.
bool attention_kernel_takes(const sdp::sdp_params& call);

// False for symbolic sizes that cannot be decided, where torch's own checks would raise.
inline bool known_equal(const c10::SymInt& a, const c10::SymInt& b) {
  return TORCH_GUARD_OR_FALSE(a.sym_eq(b));
}

inline bool known_at_most(const c10::SymInt& a, const c10::SymInt& b) {
  return TORCH_GUARD_OR_FALSE(a.sym_le(b));
}

}  // namespace torch_ampdev::ops

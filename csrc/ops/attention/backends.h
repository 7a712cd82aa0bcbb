// CUDA's rules for which of its attention backends take a call.
#pragma once

#include <ATen/native/transformers/sdp_utils_cpp.h>

namespace torch_ampdev::ops {

// Why a fused backend does not take the inputs, or null if it does.
const char* objection_to_attention(at::SDPBackend backend, const sdp::sdp_params& call);

// Whether MultiheadAttention's fast path finds a fused backend for self-attention over these.
bool does_fast_path_fuse(const at::Tensor& heads);

}  // namespace torch_ampdev::ops

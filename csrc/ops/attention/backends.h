// Which of CUDA's attention backends a call goes to.
#pragma once

#include <ATen/native/transformers/sdp_utils_cpp.h>

#include <optional>
#include <string>

namespace torch_ampdev::ops {

// Why a fused backend does not take the inputs, in CUDA's words.
std::optional<std::string> objection_to_attention(at::SDPBackend backend,
                                                  const sdp::sdp_params& call);

// The backend that the current card chooses, if any takes the call.
std::optional<at::SDPBackend> attention_backend_of_card(const sdp::sdp_params& call);

// The op whose layouts "ampdev" has: the efficient one, the overrideable one or the math path.
at::SDPBackend released_attention_op(const sdp::sdp_params& call);

// Whether MultiheadAttention's fast path finds a fused backend for self-attention over these.
bool does_fast_path_fuse(const at::Tensor& heads);

}  // namespace torch_ampdev::ops

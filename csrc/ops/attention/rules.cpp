#include "ops/attention/rules.h"

#include <cmath>

#include "ampdrv/models.h"
#include "compat/attention.h"
#include "ops/prelude.h"

namespace torch_ampdev::ops {
namespace {

struct AttentionRequest {
  const sdp::sdp_params& call;
  const bool is_as_released;
  std::string* const reason;
  const Tensor& query = call.query;
  const Tensor& key = call.key;
  const Tensor& value = call.value;
  const Tensor mask = call.attn_mask.value_or(Tensor());
  const ampdrv::Model& card = ampdrv::current_model();
  const at::Context& settings = at::globalContext();

  bool needs(bool holds, const auto&... words) const {
    if (!holds && reason != nullptr) *reason = c10::str(words...);
    return holds;
  }

  bool is_dense() const { return sdp::has_only_dense_inputs(call); }
  bool has_strided_nested() const { return sdp::has_for_nested_inputs(call); }

  bool holds_for_each(const auto& holds) const {
    return holds(query) && holds(key) && holds(value);
  }

  bool have_same_size(int64_t dim) const {
    return known_equal(query.sym_size(dim), key.sym_size(dim)) &&
           known_equal(query.sym_size(dim), value.sym_size(dim));
  }

  bool widths_are_multiples_of(int64_t step) const {
    return holds_for_each([&](const Tensor& x) { return known_equal(x.sym_size(3) % step, 0); });
  }

  bool widths_are_at_most(int64_t limit) const {
    return holds_for_each([&](const Tensor& x) { return known_at_most(x.sym_size(3), limit); });
  }

  bool needs_of_widths(bool holds, const auto&... words) const {
    return holds || needs(false, words..., ". Got Query.size(-1): ", query.sym_size(3),
                          ", Key.size(-1): ", key.sym_size(3),
                          ", Value.size(-1): ", value.sym_size(3), " instead.");
  }

  bool needs_of_shapes(bool holds, const char* words) const {
    return holds || needs(false, words, " Query.sizes(): ", query.sym_sizes(),
                          ", Key.sizes(): ", key.sym_sizes(),
                          ", Value.sizes(): ", value.sym_sizes(), " instead.");
  }

  bool is_4d_on_the_device() const {
    return needs(runtime::is_ours(query.device()), "All tensors need to be on cuda device. ",
                 "Got query on device: ", query.device()) &&
           needs(query.dim() == 4 && key.dim() == 4 && value.dim() == 4,
                 "All fused kernels requires query, key and value to be 4 dimensional, ",
                 "but got Query dim: ", query.dim(), ", Key dim: ", key.dim(),
                 ", Value dim: ", value.dim(), " instead.");
  }

  bool has_dtype(bool may_be_float, bool may_be_bf16) const {
    const at::ScalarType type = query.scalar_type();
    return needs(key.scalar_type() == type && value.scalar_type() == type &&
                     (type == at::kHalf || (may_be_float && type == at::kFloat) ||
                      (may_be_bf16 && type == at::kBFloat16)),
                 "Expected query, key and value to all be of dtype: {Half",
                 may_be_float ? ", Float" : "", may_be_bf16 ? ", BFloat16" : "",
                 "}. Got Query dtype: ", query.dtype(), ", Key dtype: ", key.dtype(),
                 ", and Value dtype: ", value.dtype(), " instead.");
  }

  bool is_on_ampere_or_later(const char* backend) const {
    return needs(card.major >= 8, backend, " only supports gpu architectures in the range ",
                 "[sm80, sm121]. Attempting to run on a sm ", card.major, ".", card.minor, " gpu.");
  }

  bool has_batch_and_heads(bool takes_groups, bool takes_unlike_groups = false) const {
    if (!needs_of_shapes(have_same_size(0),
                         "For dense inputs, both fused kernels require query, key and value to "
                         "have the same batch_size.")) {
      return false;
    }
    if (have_same_size(1)) return true;
    const c10::SymInt key_heads = key.sym_size(1), value_heads = value.sym_size(1);
    const auto divides = [&](const c10::SymInt& heads) {
      return !known_equal(heads, 0) && known_equal(query.sym_size(1) % heads, 0);
    };
    const bool broadcasts = compat::kAttentionBroadcastsOneKeyHead && !is_as_released &&
                            known_equal(key_heads, 1) && known_equal(value_heads, 1);
    return needs_of_shapes(takes_groups && (call.enable_gqa || broadcasts),
                           "For dense input, both fused kernels require query, key and value to "
                           "have the same num_heads.") &&
           needs_of_shapes(takes_unlike_groups || known_equal(key_heads, value_heads),
                           "Both fused kernels require key and value to have the same num_heads "
                           "and batch_size but got:") &&
           needs_of_shapes(
               divides(key_heads) && divides(value_heads),
               "The number of heads in key/value must divide number of heads in query.");
  }

  // These are left to the math path, which has an answer or an error for each.
  bool has_work() const {
    return needs(holds_for_each([](const Tensor& x) { return !known_equal(x.sym_numel(), 0); }),
                 "All fused kernels do not support zero seq_len_q or seq_len_kv.") &&
           needs(call.dropout >= 0 && call.dropout <= 1, "dropout_p must be between 0 and 1.");
  }

  bool has_unit_strides() const {
    const auto is_unit = [](const Tensor& x) { return known_equal(x.sym_stride(-1), 1); };
    return needs((holds_for_each(is_unit) || known_equal(query.sym_size(3), 1)) &&
                     (!mask.defined() || (mask.dim() > 0 && is_unit(mask))),
                 "All fused kernels require the last dimension of the input to have stride 1. ",
                 "That holds for attn_mask too.");
  }

  bool mask_fits() const {
    if (mask.dim() < 1 || mask.dim() > 4) return false;
    for (int64_t dim = -mask.dim(); dim < 0; ++dim) {
      const c10::SymInt wanted = dim == -1 ? key.sym_size(2) : query.sym_size(dim);
      if (!known_equal(mask.sym_size(dim), wanted) && !known_equal(mask.sym_size(dim), 1))
        return false;
    }
    return true;
  }

  // For jagged tensors, torch's Python makes these checks.
  bool has_packable_sequences() const {
    return !has_strided_nested() ||
           needs(holds_for_each([](const Tensor& x) { return x.is_nested(); }) &&
                     sdp::check_batch_size_nested(call, /*debug=*/false) &&
                     sdp::check_for_seq_len_0_nested_tensor(call, /*debug=*/false),
                 "Fused kernels do not support seq_len == 0 or ragged num_head_dims, and do not ",
                 "support training with broadcasted NT inputs.");
  }

  bool suits_our_kernel() const {
    return is_dense() && is_4d_on_the_device() && has_dtype(true, true) &&
           has_batch_and_heads(true) && has_work() &&
           known_equal(query.sym_size(3), key.sym_size(3)) &&
           known_equal(key.sym_size(2), value.sym_size(2)) &&
           (!mask.defined() || (mask.device() == query.device() && mask_fits()));
  }

  // The cards of capability 8.6, 8.9 and 12 have less shared memory.
  bool has_room_for_flash_backward() const {
    const bool is_short = (card.major == 8 && card.minor >= 6) || card.major == 12;
    return needs(!is_short || !sdp::input_requires_grad(call) || widths_are_at_most(192) ||
                     (call.dropout == 0 && !widths_are_at_most(224)),
                 "Flash attention currently doesn't support training with head_dim ∈ (192, 224] ",
                 "or (head_dim ∈ (224, 256] and dropout > 0.0) on gpu architectures in the ",
                 "range[sm86, sm89].");
  }

  bool suits_flash() const {
    if (!(needs(settings.userEnabledFlashSDP(), "Flash attention has been runtime disabled.") &&
          is_4d_on_the_device() &&
          needs(!mask.defined(), "Flash Attention does not support non-null attn_mask.") &&
          needs_of_widths(have_same_size(3) && widths_are_at_most(256),
                          "Flash attention requires q,k,v to have the same last dimension and to "
                          "be less than or equal to 256") &&
          is_on_ampere_or_later("Flash attention") && has_room_for_flash_backward() &&
          needs(!call.is_causal || !is_dense() || known_equal(query.sym_size(2), key.sym_size(2)),
                "Flash attention does not support the is_causal flag when seqlen_q != seqlen_k. ",
                "If you would like to use causal attention with non-square masks, please see ",
                "CausalAttnMask.") &&
          has_dtype(false, true))) {
      return false;
    }
    if (is_dense()) return has_batch_and_heads(true) && has_work() && has_unit_strides();
    return has_packable_sequences() &&
           needs_of_widths(!has_strided_nested() || widths_are_multiples_of(8),
                           "For NestedTensor inputs, Flash attention requires q,k,v to have the "
                           "same last dimension and to be a multiple of 8");
  }

  bool has_aligned_offsets() const {
    if (!compat::kEfficientAttentionDeclinesOddOffsets || is_as_released || card.major < 8) {
      return true;
    }
    return needs(holds_for_each([](const Tensor& x) {
                   const c10::SymInt bytes = x.sym_storage_offset() * x.element_size();
                   return !TORCH_GUARD_OR_FALSE((bytes % 16).sym_ne(0));
                 }),
                 "Mem efficient attention on sm80 or newer requires q, k, and v storage offsets ",
                 "* element_size to be aligned to 16 bytes.");
  }

  bool suits_efficient() const {
    const bool is_half = is_16_bit_float(query.scalar_type());
    const int64_t step = is_half ? (card.major >= 7 ? 8 : 1) : (card.major >= 8 ? 4 : 1);
    if (!(needs(settings.userEnabledMemEfficientSDP(),
                "Memory Efficient attention has been runtime disabled.") &&
          is_4d_on_the_device() &&
          needs_of_widths(
              known_equal(query.sym_size(3), key.sym_size(3)) && widths_are_multiples_of(step),
              "Mem efficient attention requires last dimension of inputs to be divisible by ",
              step))) {
      return false;
    }
    const bool has_layout =
        is_dense()
            ? has_aligned_offsets() && has_work() && has_unit_strides() &&
                  has_batch_and_heads(compat::kEfficientAttentionTakesGroups && !is_as_released)
            : needs(!has_strided_nested() || !sdp::input_requires_grad(call),
                    "Memory efficient attention currently doesn't support training with NT ",
                    "inputs.") &&
                  has_packable_sequences();
    return has_layout && has_dtype(true, card.major >= 8);
  }

  bool has_cudnn_mask() const {
    // CUDA's check raises an IndexError for a mask with no rows.
    if (runtime::is_cuda_mode() && mask.defined() && !mask.requires_grad()) {
      c10::maybe_wrap_dim(-2, mask.dim());
    }
    return !mask.defined() ||
           (needs(!mask.requires_grad(), "cuDNN attention has no gradient for attn_mask.") &&
            needs(mask.dim() % 2 == 0 && mask_fits(),
                  "Please use the following attn mask shapes: 2d - ({Q_seq_len, 1}  x ",
                  "{KV_seq_len, 1}); 4d - ({Batch, 1} x {Num_heads, 1} x {Q_seq_len, 1}  x ",
                  "{KV_seq_len, 1})"));
  }

  bool has_cudnn_dropout() const {
    return is_as_released ||
           (needs(!compat::kCudnnNeedsDropoutInSixteenths || std::fmod(call.dropout * 16, 1) == 0,
                  "cuDNN dropout probability resolution is limited to 1/16.Use a dropout ",
                  "probability that is a multiple of 1/16 to select the cuDNN backend") &&
            needs(call.dropout == 0 || !is_dense() || !known_equal(query.sym_size(2), 1),
                  "cudnn SDPA does not support query sequence length 1 with dropout."));
  }

  bool has_cudnn_shapes() const {
    const bool is_latent = card.major == 10 && known_equal(query.sym_size(3), 192) &&
                           known_equal(value.sym_size(3), 128);
    const int64_t widest = card.major == 9 ? 256 : is_latent ? 192 : 128;
    const auto is_huge = [&](int64_t dim) {
      return TORCH_GUARD_OR_FALSE(query.sym_size(dim).sym_gt(kMostAttentionBlocks));
    };
    return needs(
               !compat::kCudnnDeclinesHugeBatches || is_as_released || !(is_huge(0) || is_huge(1)),
               "cuDNN SDPA does not support batch size or num_heads greater than ",
               kMostAttentionBlocks) &&
           needs(widths_are_at_most(widest), "head_dim should be no more than ", widest) &&
           needs(widths_are_multiples_of(8), "head_dim should be a multiple of 8") &&
           needs(!known_equal(key.sym_size(2), 1),
                 "cudnn SDPA does not support key/value sequence length 1.");
  }

  bool suits_cudnn() const {
    return needs(settings.userEnabledCuDNNSDP(), "cuDNN attention has been runtime disabled.") &&
           needs(!has_strided_nested(),
                 "Experimental cuDNN SDPA nested tensor support is not enabled.") &&
           is_4d_on_the_device() &&
           needs(is_as_released || !settings.deterministicAlgorithms() ||
                     settings.deterministicAlgorithmsWarnOnly(),
                 "cuDNN SDPA is not deterministic.") &&
           has_dtype(false, card.major >= 8) && has_cudnn_mask() &&
           is_on_ampere_or_later("cuDNN MHA") && has_cudnn_dropout() &&
           (!is_dense() || (has_work() && has_unit_strides() &&
                            has_batch_and_heads(true, !is_as_released) && has_cudnn_shapes()));
  }
};

}  // namespace

bool backend_takes(at::SDPBackend backend, const sdp::sdp_params& call, AttentionRules rules,
                   std::string* reason) {
  const AttentionRequest request{call, rules == AttentionRules::as_released, reason};
  switch (backend) {
    case at::SDPBackend::flash_attention:
      return request.suits_flash();
    case at::SDPBackend::efficient_attention:
      return request.suits_efficient();
    case at::SDPBackend::cudnn_attention:
      return request.suits_cudnn();
    case at::SDPBackend::math:
      return request.needs(request.settings.userEnabledMathSDP(), "It has been runtime disabled.");
    default:
      return request.needs(false, "CUDA has no such backend.");
  }
}

bool attention_kernel_takes(const sdp::sdp_params& call) {
  return AttentionRequest{call, /*is_as_released=*/true, nullptr}.suits_our_kernel();
}

}  // namespace torch_ampdev::ops

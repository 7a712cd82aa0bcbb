// scaled_dot_product_attention, for the calls that torch's own function cannot run as they should.
// It may hand cuDNN a boolean mask with a finite bias, which loses the right values. And under
// "ampdev" its op may stand for a backend whose dropout or hazards are not that op's.
#include <ATen/ops/scaled_dot_product_attention_native.h>

#include "compat/attention.h"
#include "ops/attention/backends.h"
#include "ops/attention/hazards.h"
#include "ops/attention/rules.h"
#include "ops/prelude.h"

namespace torch_ampdev::ops {
namespace {

using at::SDPBackend;

// Flash attention takes widths that are multiples of 8.
Tensor attend_with_flash(const sdp::sdp_params& call, std::optional<double> scale) {
  const c10::SymInt width = call.query.sym_size(3);
  const bool fits = known_equal(width % 8, 0);
  const auto padded = [&](const Tensor& heads) {
    return fits ? heads : at::pad_symint(heads.transpose(1, 2), {0, 8 - width % 8}).transpose(1, 2);
  };
  const Tensor output = std::get<0>(at::_scaled_dot_product_flash_attention(
      padded(call.query), padded(call.key), padded(call.value), call.dropout, call.is_causal,
      /*return_debug_mask=*/false,
      sdp::calculate_scale(call.query, scale).guard_float(__FILE__, __LINE__)));
  return fits ? output : at::empty_like(call.query).copy_(output.slice_symint(3, 0, width));
}

Tensor attend_with_backend(SDPBackend backend, const sdp::sdp_params& call,
                           std::optional<double> scale) {
  const auto& [query, key, value, mask, dropout, is_causal, enables_groups] = call;
  const bool is_boolean = mask && mask->scalar_type() == at::kBool;
  const auto bias =
      is_boolean ? at::where(*mask, 0.0,
                             at::scalar_tensor(-INFINITY, mask->options().dtype(query.dtype())))
                 : mask;
  switch (backend) {
    case SDPBackend::flash_attention:
      return attend_with_flash(call, scale);
    case SDPBackend::cudnn_attention: {
      const BiasFromBooleans origin(is_boolean);
      return std::get<0>(at::_scaled_dot_product_cudnn_attention(
          query, key, value, bias, sdp::input_requires_grad(call), dropout, is_causal,
          /*return_debug_mask=*/false, scale));
    }
    case SDPBackend::efficient_attention:  // This op draws the same mask, and refuses less.
      return std::get<0>(at::_scaled_dot_product_fused_attention_overrideable(
          query, key, value, bias, dropout, is_causal, /*return_debug_mask=*/false, scale));
    default:
      return std::get<0>(at::_scaled_dot_product_attention_math(
          query, key, value, bias, dropout, is_causal, std::nullopt, scale, enables_groups));
  }
}

Tensor with_heads_inside(const Tensor& heads) {
  const bool has_them = known_at_most(heads.sym_stride(1), heads.sym_stride(2)) &&
                        known_at_most(heads.sym_stride(2), heads.sym_stride(0));
  return has_them ? heads : heads.transpose(1, 2).contiguous().transpose(1, 2);
}

// Flash attention and cuDNN lay out each result as its input is, which in most models is already
// the layout of `op`.
Tensor attend_in_layout_of(SDPBackend op, SDPBackend backend, sdp::sdp_params call,
                           std::optional<double> scale) {
  if (op == SDPBackend::efficient_attention) {
    for (Tensor* input : {&call.query, &call.key, &call.value}) {
      if (input->requires_grad()) *input = with_heads_inside(*input);
    }
    return with_heads_inside(attend_with_backend(backend, call, scale));
  }
  const Tensor output = attend_with_backend(backend, call, scale);
  if (op == SDPBackend::math) return output.contiguous();
  return backend == SDPBackend::math && known_equal(call.query.sym_size(3), output.sym_size(3))
             ? at::empty_like(call.query).copy_(output)
             : output;
}

// Torch's function refuses the others.
bool is_mask_accepted(const sdp::sdp_params& call, SDPBackend backend) {
  const at::ScalarType type = call.attn_mask->scalar_type();
  return (type == at::kBool || type == at::kFloat || type == call.query.scalar_type()) &&
         !(call.is_causal &&
           (compat::kRefusesCausalAttentionWithMask || backend == SDPBackend::math));
}

std::optional<Tensor> attend_otherwise(const sdp::sdp_params& call, std::optional<double> scale) {
  if (!runtime::is_ours(call.query.device())) return kLeaveToAten;
  const auto& mask = call.attn_mask;
  const bool is_mask_risky = mask && may_cudnn_mistake(*mask, call.query);
  const bool may_draw_wrongly = call.dropout > 0 && !runtime::is_cuda_mode();
  if (!(is_mask_risky || may_draw_wrongly) || !sdp::has_only_dense_inputs(call))
    return kLeaveToAten;
  const auto backend = attention_backend_of_card(call);
  if (!backend || (mask && !is_mask_accepted(call, *backend))) return kLeaveToAten;
  if (*backend != SDPBackend::cudnn_attention && !may_draw_wrongly) return kLeaveToAten;
  if (runtime::is_cuda_mode()) return attend_with_backend(*backend, call, scale);
  const SDPBackend op = released_attention_op(call);
  const bool draws_alike =
      op == *backend || (op != SDPBackend::math && *backend == SDPBackend::efficient_attention);
  if (draws_alike) return kLeaveToAten;
  return attend_in_layout_of(op, *backend, call, scale);
}

Tensor attend_as_the_card(const Tensor& query, const Tensor& key, const Tensor& value,
                          const std::optional<Tensor>& mask, double dropout, bool is_causal,
                          std::optional<double> scale, bool enables_groups) {
  // ATen divides by the number of key heads.
  TORCH_CHECK(!enables_groups || !runtime::is_ours(query.device()) || key.dim() < 3 ||
                  !known_equal(key.sym_size(-3), 0) || known_equal(query.sym_numel(), 0) ||
                  known_equal(value.sym_numel(), 0),
              "With enable_gqa the key needs at least one head, but its shape is ",
              key.sym_sizes());
  auto output =
      attend_otherwise({query, key, value, mask, dropout, is_causal, enables_groups}, scale);
  return output ? *std::move(output)
                : at::native::scaled_dot_product_attention(query, key, value, mask, dropout,
                                                           is_causal, scale, enables_groups);
}

}  // namespace

// With a kernel under the device's own key, export would no longer decompose the op.
AMPDEV_DEVICE_OPS(table) {
  table.add(cuda_rule, {"scaled_dot_product_attention"}, TORCH_FN(attend_as_the_card),
            {c10::DispatchKey::CompositeImplicitAutograd});
}

}  // namespace torch_ampdev::ops

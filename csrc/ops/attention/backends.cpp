// Which op scaled_dot_product_attention runs. In CUDA mode that is the op of the card's backend.
// Under "ampdev" the card decides what is refused, and two ops stand for all the fused backends.
#include "ops/attention/backends.h"

#include <ATen/native/transformers/attention.h>
#include <c10/util/env.h>

#include "ampdrv/models.h"
#include "ops/attention/rules.h"
#include "ops/prelude.h"
#include "runtime/hazards.h"

namespace torch_ampdev::ops {
namespace {

using at::SDPBackend;

// Cards of capability 9 and 10 move cuDNN to the front of torch's default order.
auto backends_by_priority() {
  using enum SDPBackend;
  static const bool may_prefer = c10::utils::check_env("TORCH_CUDNN_SDPA_DEPRIORITIZED") != true;
  auto order = at::globalContext().sDPPriorityOrder();
  const int major = ampdrv::current_model().major;
  const std::array usual = {flash_attention, efficient_attention, math, cudnn_attention};
  if (may_prefer && (major == 9 || major == 10) &&
      std::equal(usual.begin(), usual.end(), order.begin())) {
    std::rotate(order.begin(), order.begin() + 3, order.begin() + 4);
  }
  return order;
}

std::optional<SDPBackend> first_backend_to_take(const sdp::sdp_params& call, AttentionRules rules) {
  for (const SDPBackend backend : backends_by_priority()) {
    if (backend_takes(backend, call, rules)) return backend;
  }
  return std::nullopt;
}

// An error, or only a hazard if an earlier release ran the call.
void refuse_attention(const sdp::sdp_params& call, bool was_accepted) {
  const at::Context& settings = at::globalContext();
  const bool raises = runtime::is_cuda_mode() || !was_accepted;
  const bool is_any_enabled = settings.userEnabledMathSDP() || settings.userEnabledFlashSDP() ||
                              settings.userEnabledMemEfficientSDP() ||
                              settings.userEnabledCuDNNSDP();
  // Only sdpa_kernel switches off the overrideable backend, on which CUDA's search stops.
  const bool is_invalid = settings.userEnabledOverrideableSDP();
  std::string text = !is_any_enabled
                         ? "No viable backend for scaled_dot_product_attention was found. "
                     : is_invalid ? "Invalid backend. "
                                  : "";
  text += "No available kernel. Aborting execution.";
  for (const auto& [backend, name] :
       {std::pair(SDPBackend::efficient_attention, "Memory efficient"),
        std::pair(SDPBackend::flash_attention, "Flash attention"),
        std::pair(SDPBackend::cudnn_attention, "cuDNN attention")}) {
    const std::string heading = c10::str(name, " kernel not used because:");
    const std::string reason = objection_to_attention(backend, call).value_or("");
    text += c10::str('\n', heading, ' ', reason);
    if (!raises || !is_any_enabled || is_invalid) continue;
    TORCH_WARN(heading);
    TORCH_WARN(reason);
  }
  text += "\nChange the inputs, or allow SDPBackend.MATH.";
  TORCH_CHECK(!raises, text);
  runtime::warn_of_refusal(text);
}

SDPBackend backend_or_refusal(const sdp::sdp_params& call, bool was_math_accepted) {
  if (const auto backend = attention_backend_of_card(call)) return *backend;
  const auto released = first_backend_to_take(call, AttentionRules::as_released);
  refuse_attention(call, released || was_math_accepted);
  return released.value_or(SDPBackend::math);
}

SDPBackend backend_to_report(const sdp::sdp_params& call) {
  return backend_or_refusal(call, /*was_math_accepted=*/!sdp::has_only_dense_inputs(call));
}

// Where CUDA only falls back on the math path, our kernel gives the same answer sooner. That is not
// so with dropout, which would draw differently, or where the math path raises an error.
bool may_fuse_in_place_of_math(const sdp::sdp_params& call) {
  const auto order = at::globalContext().sDPPriorityOrder();
  return at::globalContext().userEnabledMemEfficientSDP() &&
         std::ranges::find(order, SDPBackend::efficient_attention) <
             std::ranges::find(order, SDPBackend::math) &&
         call.dropout == 0 && !(call.is_causal && call.attn_mask) && attention_kernel_takes(call);
}

bool has_mask_of_another_dtype(const sdp::sdp_params& call) {
  return call.attn_mask && call.attn_mask->is_floating_point() &&
         call.attn_mask->dtype() != call.query.dtype();
}

SDPBackend attention_op_to_run(const sdp::sdp_params& call) {
  const SDPBackend backend = backend_to_report(call);
  if (runtime::is_cuda_mode()) return backend;
  const SDPBackend op = released_attention_op(call);
  // The op cannot tell whether it stands for another backend, which would take these masks.
  if (backend == SDPBackend::efficient_attention && call.attn_mask) {
    AMPDEV_CHECK_AS_CUDA(op == backend || !has_mask_of_another_dtype(call),
                         "invalid dtype for bias - should match query's dtype");
    AMPDEV_CHECK_AS_CUDA(
        !known_equal(call.attn_mask->sym_size(-1), 1) || known_equal(call.key.sym_size(2), 1),
        "(*bias): last dimension must be contiguous. Give attn_mask a value for each key.");
  }
  return op;
}

template <SDPBackend (*kChoose)(const sdp::sdp_params&)>
int64_t choose_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                         const std::optional<Tensor>& mask, double dropout, bool is_causal,
                         std::optional<double>, bool enables_groups) {
  return static_cast<int64_t>(
      kChoose({query, key, value, mask, dropout, is_causal, enables_groups}));
}

}  // namespace

std::optional<std::string> objection_to_attention(SDPBackend backend, const sdp::sdp_params& call) {
  std::string reason;
  if (backend_takes(backend, call, AttentionRules::of_card, &reason)) return std::nullopt;
  return reason;
}

std::optional<SDPBackend> attention_backend_of_card(const sdp::sdp_params& call) {
  return first_backend_to_take(call, AttentionRules::of_card);
}

// CUDA's own op is preferred, as vmap and DTensor know it.
SDPBackend released_attention_op(const sdp::sdp_params& call) {
  const SDPBackend backend =
      first_backend_to_take(call, AttentionRules::as_released).value_or(SDPBackend::math);
  if (backend == SDPBackend::efficient_attention) return backend;
  if (backend == SDPBackend::math && !may_fuse_in_place_of_math(call)) return backend;
  return !sdp::has_only_dense_inputs(call) || has_mask_of_another_dtype(call) ||
                 !known_equal(call.query.sym_size(1), call.key.sym_size(1))
             ? SDPBackend::overrideable
             : SDPBackend::efficient_attention;
}

bool does_fast_path_fuse(const Tensor& heads) {
  const sdp::sdp_params call{heads, heads, heads, std::nullopt, 0, false, false};
  return backend_or_refusal(call, /*was_math_accepted=*/true) != SDPBackend::math;
}

AMPDEV_DEVICE_OPS(table) {
  table.add(cuda_rule, {"_fused_sdp_choice"}, TORCH_FN(choose_attention<&backend_to_report>),
            {runtime::identity().dense_key, runtime::identity().nested_key});
  const auto choose = &choose_attention<&attention_op_to_run>;
  if (runtime::is_cuda_mode()) {
    at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(choose);
  } else {
    at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(choose);
  }
}

}  // namespace torch_ampdev::ops

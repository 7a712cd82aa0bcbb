// Which op scaled_dot_product_attention runs. CUDA's rules say which of its backends take the
// inputs, and so what is refused under sdpa_kernel. One kernel of ours stands for all fused ones.
#include "ops/attention/backends.h"

#include <ATen/native/transformers/attention.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include "ampdrv/models.h"
#include "ops/prelude.h"
#include "ops/recurrent/first_order_only.h"
#include "runtime/hazards.h"

namespace torch_ampdev::ops {
namespace {

using at::SDPBackend;

// Why a backend does not take the inputs, or null if it does.
using Objection = const char*;

bool known_equal(const c10::SymInt& a, const c10::SymInt& b) {
  return TORCH_GUARD_OR_FALSE(a.sym_eq(b));
}

// Whether a TorchDispatchMode of the program's, such as the FLOP counter, sees each op.
bool is_watched_by_a_mode() {
  using Modes = c10::impl::TorchDispatchModeTLS;
  using enum c10::impl::TorchDispatchModeKey;
  return Modes::stack_len() >
         std::ranges::count_if(std::array{FAKE, PROXY, FUNCTIONAL},
                               [](auto key) { return Modes::get_mode(key).has_value(); });
}

struct AttentionRequest {
  const sdp::sdp_params& call;
  const Tensor& query = call.query;
  const Tensor& key = call.key;
  const Tensor& value = call.value;
  const Tensor mask = call.attn_mask.value_or(Tensor());

  bool is_dense() const { return sdp::has_only_dense_inputs(call); }
  bool has_strided_nested() const { return sdp::has_for_nested_inputs(call); }

  bool is_grouped() const { return !known_equal(query.sym_size(1), key.sym_size(1)); }

  bool widths_are_multiples_of(int64_t step) const {
    return known_equal(query.sym_size(3) % step, 0) && known_equal(value.sym_size(3) % step, 0);
  }

  bool widths_are_at_most(int64_t limit) const {
    return TORCH_GUARD_OR_FALSE(query.sym_size(3).sym_le(limit)) &&
           TORCH_GUARD_OR_FALSE(value.sym_size(3).sym_le(limit));
  }

  bool mask_fits() const {
    if (mask.device() != query.device() || mask.dim() < 1 || mask.dim() > 4) return false;
    for (int64_t dim = -mask.dim(); dim < 0; ++dim) {
      const c10::SymInt wanted = dim == -1 ? key.sym_size(2) : query.sym_size(dim);
      if (!known_equal(mask.sym_size(dim), wanted) && !known_equal(mask.sym_size(dim), 1))
        return false;
    }
    return true;
  }

  // For jagged tensors, torch's Python makes these checks.
  Objection to_nested_inputs() const {
    if (!has_strided_nested()) return nullptr;
    return query.is_nested() && key.is_nested() && value.is_nested() &&
                   sdp::check_batch_size_nested(call, /*debug=*/false) &&
                   sdp::check_for_seq_len_0_nested_tensor(call, /*debug=*/false)
               ? nullptr
               : "nested inputs must have no empty sequence, and broadcast only without gradients";
  }

  Objection of_our_kernel() const {
    if (!runtime::is_ours(query.device())) return "all tensors need to be on the device";
    if (query.dim() != 4 || key.dim() != 4 || value.dim() != 4) {
      return "query, key and value must be 4 dimensional";
    }
    const at::ScalarType type = query.scalar_type();
    if ((type != at::kFloat && !is_16_bit_float(type)) || key.scalar_type() != type ||
        value.scalar_type() != type) {
      return "the dtype must be fp32, fp16 or bf16";
    }
    if (!is_dense()) return to_nested_inputs();
    const bool heads_fit = !is_grouped() || (call.enable_gqa && !known_equal(key.sym_size(1), 0) &&
                                             known_equal(query.sym_size(1) % key.sym_size(1), 0));
    bool shapes_fit = heads_fit && known_equal(query.sym_size(0), key.sym_size(0)) &&
                      known_equal(query.sym_size(3), key.sym_size(3));
    for (const int64_t dim : {0, 1, 2})
      shapes_fit &= known_equal(key.sym_size(dim), value.sym_size(dim));
    if (!shapes_fit) return "the shapes of query, key and value must match without broadcasting";
    if (known_equal(query.sym_numel(), 0) || known_equal(value.sym_numel(), 0)) {
      return "the inputs must not be empty";
    }
    if (mask.defined() && !mask_fits()) return "the mask must be on the device and fit the scores";
    return call.dropout >= 0 && call.dropout <= 1 ? nullptr : "dropout_p must be between 0 and 1";
  }

  Objection of_every_cuda_kernel() const {
    if (const Objection objection = of_our_kernel()) return objection;
    if (!is_dense()) return nullptr;
    for (const Tensor* tensor : {&query, &key, &value, &mask}) {
      if (tensor->defined() && !known_equal(tensor->sym_stride(-1), 1) &&
          !known_equal(query.sym_size(3), 1)) {
        return "the last dimension of each input must have stride 1";
      }
    }
    return nullptr;
  }

  Objection of_tensor_core_kernels() const {
    if (const Objection objection = of_every_cuda_kernel()) return objection;
    if (ampdrv::current_model().major < 8) return "it needs compute capability 8.0";
    return query.scalar_type() == at::kFloat ? "the dtype must be fp16 or bf16" : nullptr;
  }

  Objection of_flash() const {
    if (!at::globalContext().userEnabledFlashSDP()) return "it has been runtime disabled";
    if (const Objection objection = of_tensor_core_kernels()) return objection;
    if (mask.defined()) return "it does not support non-null attn_mask";
    if (!known_equal(query.sym_size(3), value.sym_size(3)) || !widths_are_at_most(256)) {
      return "query, key and value must have the same last dimension, of at most 256";
    }
    if (has_strided_nested() && !widths_are_multiples_of(8)) {
      return "the last dimension of nested inputs must be a multiple of 8";
    }
    return call.is_causal && is_dense() && !known_equal(query.sym_size(2), key.sym_size(2))
               ? "is_causal needs as many queries as keys"
               : nullptr;
  }

  Objection of_efficient() const {
    if (!at::globalContext().userEnabledMemEfficientSDP()) return "it has been runtime disabled";
    if (const Objection objection = of_every_cuda_kernel()) return objection;
    const int major = ampdrv::current_model().major;
    if (major < 8 && query.scalar_type() == at::kBFloat16)
      return "bf16 needs compute capability 8.0";
    if (is_dense() && is_grouped()) return "query, key and value must have the same num_heads";
    if (has_strided_nested() && sdp::input_requires_grad(call)) {
      return "it does not support training with nested inputs";
    }
    const bool uses_tensor_cores = major >= (query.scalar_type() == at::kFloat ? 8 : 7);
    return !uses_tensor_cores || widths_are_multiples_of(16 / query.element_size())
               ? nullptr
               : "the last dimension must be a multiple of 16 bytes";
  }

  Objection of_cudnn() const {
    if (!at::globalContext().userEnabledCuDNNSDP()) return "it has been runtime disabled";
    if (const Objection objection = of_tensor_core_kernels()) return objection;
    if (mask.defined() && (mask.requires_grad() || mask.dim() % 2 != 0)) {
      return "the mask must have 2 or 4 dimensions, and need no gradient";
    }
    if (!is_dense()) return has_strided_nested() ? "it does not take nested inputs" : nullptr;
    if (known_equal(key.sym_size(2), 1)) return "it needs more than one key";
    return widths_are_multiples_of(8) &&
                   widths_are_at_most(ampdrv::current_model().major == 9 ? 256 : 128)
               ? nullptr
               : "the last dimension must be a multiple of 8, and at most 128, or 256 on Hopper";
  }

  Objection objection_of(SDPBackend backend) const {
    switch (backend) {
      case SDPBackend::flash_attention:
        return of_flash();
      case SDPBackend::efficient_attention:
        return of_efficient();
      case SDPBackend::cudnn_attention:
        return of_cudnn();
      case SDPBackend::math:
        return at::globalContext().userEnabledMathSDP() ? nullptr : "it has been runtime disabled";
      default:
        return "CUDA has no such backend";
    }
  }

  SDPBackend backend_on_cuda() const { return choose(/*was_accepted=*/!is_dense()); }

  // `was_accepted` if an earlier release ran the call even though no backend takes it.
  SDPBackend choose(bool was_accepted) const {
    const auto order = at::globalContext().sDPPriorityOrder();
    // On Hopper, cuDNN moves to the front of the default order.
    const bool is_default =
        order[0] == SDPBackend::flash_attention && order[1] == SDPBackend::efficient_attention;
    if (is_default && ampdrv::current_model().major >= 9 && !of_cudnn())
      return SDPBackend::cudnn_attention;
    for (const SDPBackend backend : order) {
      if (!objection_of(backend)) return backend;
    }
    const std::string reasons = c10::str(
        "No available kernel. Aborting execution. Flash attention: ", of_flash(),
        ". Memory efficient attention: ", of_efficient(), ". cuDNN attention: ", of_cudnn(),
        ". Change the inputs, or allow SDPBackend.MATH.");
    TORCH_CHECK(was_accepted, reasons);
    AMPDEV_CHECK_AS_CUDA(false, reasons);
    return SDPBackend::math;
  }

  // Where CUDA only falls back on the math path, our kernel gives the same answer sooner. That is
  // not so with dropout, which would draw differently, where the math path raises an error, or for
  // a program that counts the ops or transforms them.
  bool may_fuse_in_place_of_math() const {
    const auto order = at::globalContext().sDPPriorityOrder();
    return at::globalContext().userEnabledMemEfficientSDP() &&
           std::ranges::find(order, SDPBackend::efficient_attention) <
               std::ranges::find(order, SDPBackend::math) &&
           call.dropout == 0 && !(call.is_causal && mask.defined()) && is_dense() &&
           !of_our_kernel() &&
           !(runtime::is_cuda_mode() && (is_watched_by_a_mode() || has_other_derivatives()));
  }

  // The op that runs. CUDA's own is preferred, as vmap and DTensor know it.
  SDPBackend op_to_run() const {
    const SDPBackend backend = backend_on_cuda();
    if (backend == SDPBackend::efficient_attention) return backend;
    if (backend == SDPBackend::math && !may_fuse_in_place_of_math()) return backend;
    const bool mixes_dtypes =
        mask.defined() && mask.is_floating_point() && mask.dtype() != query.dtype();
    return !is_dense() || is_grouped() || mixes_dtypes ? SDPBackend::overrideable
                                                       : SDPBackend::efficient_attention;
  }
};

template <SDPBackend (AttentionRequest::*kChoose)() const>
int64_t choose_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                         const std::optional<Tensor>& mask, double dropout, bool is_causal,
                         std::optional<double>, bool enables_groups) {
  const sdp::sdp_params call{query, key, value, mask, dropout, is_causal, enables_groups};
  return static_cast<int64_t>((AttentionRequest{call}.*kChoose)());
}

}  // namespace

const char* objection_to_attention(SDPBackend backend, const sdp::sdp_params& call) {
  return AttentionRequest{call}.objection_of(backend);
}

bool does_fast_path_fuse(const Tensor& heads) {
  const sdp::sdp_params call{heads, heads, heads, std::nullopt, 0, false, false};
  return AttentionRequest{call}.choose(/*was_accepted=*/true) != SDPBackend::math;
}

AMPDEV_DEVICE_OPS(table) {
  table.add(cuda_rule, {"_fused_sdp_choice"},
            TORCH_FN(choose_attention<&AttentionRequest::backend_on_cuda>),
            {runtime::identity().dense_key, runtime::identity().nested_key});
  const auto choose = &choose_attention<&AttentionRequest::op_to_run>;
  if (runtime::is_cuda_mode()) {
    at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(choose);
  } else {
    at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(choose);
  }
}

}  // namespace torch_ampdev::ops

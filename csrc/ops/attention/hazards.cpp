#include "ops/attention/hazards.h"

#include "compat/attention.h"
#include "ops/prelude.h"
#include "runtime/hazards.h"

namespace torch_ampdev::ops {
namespace {

thread_local bool is_bias_from_booleans = false;

// The bias holds 0 and -inf, and is not expanded over the heads.
bool hides_a_whole_row(const Tensor& bias, bool is_causal) {
  if (!is_causal) return bias.amax(-1).amin().item<float>() < 0;
  return !bias.eq(0).tril_().any(-1).all().item<bool>();
}

}  // namespace

bool may_cudnn_mistake(const Tensor& mask, const Tensor& query) {
  if (mask.scalar_type() == at::kBool) return true;
  return compat::kCudnnMisreadsFloatMask && mask.dtype() != query.dtype();
}

BiasFromBooleans::BiasFromBooleans(bool is_so)
    : was_so_(std::exchange(is_bias_from_booleans, is_so)) {}

BiasFromBooleans::~BiasFromBooleans() { is_bias_from_booleans = was_so_; }

void warn_of_cudnn_hazards(const Tensor& query, const Tensor& bias, bool is_causal) {
  if (!bias.defined()) return;
  if (may_cudnn_mistake(bias, query)) {
    runtime::warn_of_hazard(c10::str(
        "scaled_dot_product_attention has a ", bias.scalar_type(), " mask and ",
        query.scalar_type(), " inputs. A GPU runs this call on cuDNN, which misreads such a mask ",
        "and gives wrong values or NaN. Pass attn_mask.to(query.dtype), or a boolean mask."));
  } else if (is_bias_from_booleans && hides_a_whole_row(bias, is_causal)) {
    runtime::warn_of_hazard(
        "scaled_dot_product_attention has a boolean mask with a fully masked row. A GPU runs this "
        "call on cuDNN, where with torch 2.11 such a row attends to the masked keys instead of "
        "giving zeros. Let each query see a key, or pass a mask of 0 and -inf in the query's "
        "dtype.");
  }
}

}  // namespace torch_ampdev::ops

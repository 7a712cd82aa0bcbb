#include "ops/recurrent/products.h"

#include <torch/csrc/autograd/custom_function.h>

#include "ops/precision.h"

namespace torch_ampdev::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct CudnnRnnLinear : torch::autograd::Function<CudnnRnnLinear> {
  static constexpr bool is_traceable = true;

  static Tensor forward(AutogradContext* context, const Tensor& rows, const Tensor& weight,
                        const std::optional<Tensor>& bias, bool is_tf32, bool is_weight_tf32) {
    context->save_for_backward({rows, weight});
    context->saved_data = {
        {"has_bias", bias.has_value()}, {"is_tf32", is_tf32}, {"is_weight_tf32", is_weight_tf32}};
    const CudnnProducts products(is_tf32);
    return bias ? bias->addmm(rows, weight.t()) : rows.mm(weight.t());
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(runtime::identity().autocast_key);
    const variable_list saved = context->get_saved_variables();
    const Tensor &rows = saved[0], &weight = saved[1], &upstream = gradients[0];
    variable_list results(5);
    if (context->needs_input_grad(0)) {
      const CudnnProducts products(context->saved_data["is_tf32"].toBool());
      results[0] = upstream.mm(weight);
    }
    if (context->needs_input_grad(1)) {
      const CudnnProducts products(context->saved_data["is_weight_tf32"].toBool());
      results[1] = upstream.t().mm(rows);
    }
    if (context->saved_data["has_bias"].toBool()) results[2] = upstream.sum(0);
    return results;
  }
};

}  // namespace

Tensor linear_over_sequence(const Tensor& input, const Tensor& weight,
                            const std::optional<Tensor>& bias, RnnTf32 tf32) {
  return CudnnRnnLinear::apply(input.flatten(0, -2), weight, bias, tf32.over_sequence,
                               tf32.over_sequence)
      .unflatten(0, input.sizes().slice(0, input.dim() - 1));
}

Tensor linear_in_step(const Tensor& state, const Tensor& weight, const std::optional<Tensor>& bias,
                      RnnTf32 tf32) {
  return CudnnRnnLinear::apply(state, weight, bias, tf32.in_steps, tf32.over_sequence);
}

}  // namespace torch_ampdev::ops

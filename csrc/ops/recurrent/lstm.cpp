#include "ops/recurrent/lstm.h"

#include <torch/csrc/autograd/custom_function.h>

#include <span>

#include "ops/precision.h"

namespace torch_ampdev::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// The steps of one layer in one direction. As one node, it finds the recurrent weight's gradient by
// a single product, where autograd would add up a matrix for each step.
struct LstmSteps : torch::autograd::Function<LstmSteps> {
  static constexpr bool is_traceable = true;

  // Gives every step's hidden state, and the last cell.
  static variable_list forward(AutogradContext* context, const Tensor& from_inputs,
                               const Tensor& first_hidden, const Tensor& first_cell,
                               const Tensor& weight, const std::optional<Tensor>& input_bias,
                               const std::optional<Tensor>& hidden_bias, RnnTf32 tf32) {
    const CudnnProducts products(tf32.in_steps);
    const Tensor recurrent = weight.t();
    variable_list hidden = {first_hidden}, cells = {first_cell}, activations;
    for (const Tensor& from_input : from_inputs.unbind(0)) {
      auto [next_hidden, next_cell, gates] = at::_thnn_fused_lstm_cell(
          from_input, hidden.back().mm(recurrent), cells.back(), input_bias, hidden_bias);
      hidden.push_back(std::move(next_hidden));
      cells.push_back(std::move(next_cell));
      activations.push_back(std::move(gates));
    }
    const Tensor outputs = at::stack(at::TensorList(hidden).slice(1));
    variable_list saved = {weight, first_hidden, outputs};
    saved.insert(saved.end(), cells.begin(), cells.end());
    saved.insert(saved.end(), activations.begin(), activations.end());
    context->save_for_backward(std::move(saved));
    context->saved_data["has_biases"] = input_bias.has_value();
    context->saved_data["is_weight_tf32"] = tf32.over_sequence;
    context->saved_data["is_tf32"] = tf32.in_steps;
    return {outputs, cells.back()};
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(runtime::identity().autocast_key);
    const variable_list saved = context->get_saved_variables();
    const Tensor &weight = saved[0], &first_hidden = saved[1], &outputs = saved[2];
    const variable_list of_outputs = gradients[0].unbind(0);
    const int64_t steps = std::ssize(of_outputs);
    const auto cells = std::span(saved).subspan(3, steps + 1),
               activations = std::span(saved).last(steps);

    const CudnnProducts products(context->saved_data["is_tf32"].toBool());
    variable_list of_steps(steps);
    Tensor of_cell = gradients[1];
    for (int64_t step = steps - 1; step >= 0; --step) {
      const Tensor of_hidden =
          step + 1 < steps ? of_outputs[step].addmm(of_steps[step + 1], weight) : of_outputs[step];
      std::tie(of_steps[step], of_cell, std::ignore) = at::_thnn_fused_lstm_cell_backward_impl(
          of_hidden, of_cell, cells[step], cells[step + 1], activations[step], /*has_bias=*/false);
    }
    const Tensor of_gates = at::stack(of_steps), rows = of_gates.reshape({-1, weight.size(0)});
    const auto of_weight = [&] {
      const CudnnProducts over_sequence(context->saved_data["is_weight_tf32"].toBool());
      return rows.t().mm(at::cat({first_hidden, outputs.slice(0, 0, -1).flatten(0, 1)}));
    };
    const Tensor of_bias = context->saved_data["has_biases"].toBool() ? rows.sum(0) : Tensor();
    return {of_gates, context->needs_input_grad(1) ? of_steps[0].mm(weight) : Tensor(),
            of_cell,  context->needs_input_grad(3) ? of_weight() : Tensor(),
            of_bias,  of_bias.defined() ? of_bias.clone() : Tensor(),
            Tensor()};
  }
};

}  // namespace

std::pair<Tensor, Tensor> run_lstm_steps(const Tensor& from_inputs, const Tensor& hidden,
                                         const Tensor& cell, const Tensor& weight,
                                         const std::optional<Tensor>& input_bias,
                                         const std::optional<Tensor>& hidden_bias, RnnTf32 tf32) {
  const variable_list results =
      LstmSteps::apply(from_inputs, hidden, cell, weight, input_bias, hidden_bias, tf32);
  return {results[0], results[1]};
}

}  // namespace torch_ampdev::ops

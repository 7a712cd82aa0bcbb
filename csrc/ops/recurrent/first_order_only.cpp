#include "ops/recurrent/first_order_only.h"

#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/forward_grad.h>

#include "ops/prelude.h"

namespace torch_ampdev::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Takes its sources too, so that the engine does not prune it from a graph that leads there.
struct CudnnRnnGradient : torch::autograd::Function<CudnnRnnGradient> {
  static Tensor forward(AutogradContext*, const Tensor& gradient, at::TensorList) {
    return gradient.clone();
  }
  static variable_list backward(AutogradContext*, const variable_list&) {
    TORCH_CHECK_NOT_IMPLEMENTED(
        false,
        "the derivative for '_cudnn_rnn_backward' is not implemented. Double backwards is not "
        "supported for CuDNN RNNs due to limitations in the CuDNN API. To run double backwards, "
        "please disable the CuDNN backend temporarily while running the forward pass of your RNN. "
        "For example: \nwith torch.backends.cudnn.flags(enabled=False):\n    output = "
        "model(inputs)");
  }
};

struct CudnnRnnArgument : torch::autograd::Function<CudnnRnnArgument> {
  static constexpr bool is_traceable = true;

  static Tensor forward(AutogradContext* context, const Tensor& argument) {
    context->save_for_backward({argument});
    context->set_materialize_grads(false);
    return argument.detach();  // A view would change the error for an argument that is modified.
  }
  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    if (!at::GradMode::is_enabled()) return gradients;
    return {first_order_gradient(gradients[0], context->get_saved_variables())};
  }
};

}  // namespace

Tensor first_order_gradient(const Tensor& gradient, at::TensorList sources) {
  return gradient.defined() ? CudnnRnnGradient::apply(gradient, sources) : gradient;
}

bool has_other_derivatives() {
  return c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerBackMode) ||
         torch::autograd::ForwardADLevel::try_get_by_idx(0) != nullptr;
}

void refuse_second_derivatives(std::span<c10::IValue> arguments) {
  if (!at::GradMode::is_enabled()) return;
  const auto guarded = [](const Tensor& tensor) {
    return tensor.requires_grad() ? CudnnRnnArgument::apply(tensor) : tensor;
  };
  for (c10::IValue& value : arguments) value = bridge::replace_tensors(value, guarded);
}

}  // namespace torch_ampdev::ops

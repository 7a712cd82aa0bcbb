// What cuDNN adds to nn.RNN, nn.LSTM and nn.GRU. ATen's own loop over the cells does the work.
#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>

#include "aten/device_ops.h"
#include "aten/first_order_only.h"
#include "aten/lstm.h"
#include "aten/stock_kernel.h"
#include "bridge/call.h"
#include "runtime/identity.h"

namespace torch_ampdev::aten {
namespace {

bool would_use_cudnn(const at::Tensor& input) {
  return at::globalContext().userEnabledCuDNN() && input.sym_numel() != 0;
}

// cuDNN's wrapper casts to float16, whichever dtype autocast was given.
void autocast_rnn(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = stack->end() - std::ssize(op.schema().arguments());
  if (!would_use_cudnn(arguments[0].toTensor())) return run_stock_kernel(op, stack);
  const runtime::Identity& identity = runtime::identity();
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(identity.autocast_key);
  // Not cached_cast: its cache holds weights in the dtype that autocast was given.
  const auto cast = [&](const at::Tensor& tensor) {
    return at::autocast::is_eligible(tensor, identity.device_type) ? tensor.to(at::kHalf) : tensor;
  };
  for (auto value = arguments; value != stack->end(); ++value) {
    *value = bridge::replace_tensors(*value, cast);
  }
  op.callBoxed(stack);
}

// In evaluation, cuDNN keeps nothing for a backward pass.
void differentiate_rnn(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto& schema = op.schema();
  const auto arguments = stack->end() - std::ssize(schema.arguments());
  if (const auto index = schema.argumentIndexWithName("batch_sizes")) {
    const at::Device where = arguments[*index].toTensor().device();
    TORCH_CHECK(where.is_cpu(), "batch_sizes tensor should be on CPU, but got ", where);
  }
  const bool uses_cudnn = would_use_cudnn(arguments[0].toTensor());
  const bool has_backward =
      arguments[*schema.argumentIndexWithName("train")].toBool() || !uses_cudnn;
  const bool is_first_order = uses_cudnn && !has_other_derivatives();
  if (is_first_order) refuse_second_derivatives({arguments, stack->end()});
  if (!is_first_order || !try_lstm_with_whole_sequences(op, stack)) run_stock_kernel(op, stack);
  if (has_backward) return;
  for (auto result = stack->end() - std::ssize(schema.returns()); result != stack->end();
       ++result) {
    const at::Tensor inner = result->toTensor();
    if (!inner.requires_grad()) continue;
    inner.register_hook([](const at::Tensor&) -> void {
      TORCH_CHECK(false, "cudnn RNN backward can only be called in training mode");
    });
    *result = inner.clone();  // A gradient with respect to the result itself is still allowed.
  }
}

}  // namespace

AMPDEV_DEVICE_OPS(ops) {
  static_cast<void>(ops);
  torch::Library& autocast = make_library("aten", runtime::identity().autocast_key);
  torch::Library& autograd = make_library("aten", runtime::identity().autograd_key);
  for (const std::string kind : {"lstm", "gru", "rnn_tanh", "rnn_relu"}) {
    for (const std::string& name : {kind + ".input", kind + ".data"}) {
      autocast.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<&autocast_rnn>());
      autograd.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<&differentiate_rnn>());
    }
  }
}

}  // namespace torch_ampdev::aten

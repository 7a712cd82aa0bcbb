#include "bridge/calls.h"

#include <torch/library.h>

#include "ampdrv/settings.h"
#include "bridge/launch.h"

namespace torch_ampdev::bridge {

std::vector<at::Tensor> launch_call(c10::Device device, at::TensorList read, at::TensorList written,
                                    CallBody body) {
  if (!is_intercepted() || ampdrv::settings().is_shapes_only) return body(read, written);
  static const c10::OperatorHandle op = [] {
    (new torch::Library(torch::Library::FRAGMENT, "ampdev", std::nullopt, __FILE__, __LINE__))
        ->def("call(Tensor[] read, Tensor(a!)[] written) -> Tensor[]");
    return c10::Dispatcher::singleton().findSchemaOrThrow("ampdev::call", "");
  }();
  static const Effects& effects = *new Effects(op);
  const auto run = [body = std::move(body)](const Arguments& call) {
    return Stack{body(call.values[0].toTensorVector(), call.values[1].toTensorVector())};
  };
  return submit({{op, Stack{read, written}}, effects, device, run})[0].toTensorVector();
}

}  // namespace torch_ampdev::bridge

// Hands each launch to torch_ampdev/shapes_only, which decides what becomes of it.
#include <ATen/PythonTorchFunctionTLS.h>
#include <c10/util/ScopeExit.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/jit/python/pybind_utils.h>
#include <torch/csrc/utils/pybind.h>

#include "ampdrv/settings.h"
#include "bridge/aliases.h"
#include "observers/cpu_launches.h"
#include "observers/known_values.h"
#include "observers/skipped_launches.h"
#include "python/bindings.h"
#include "runtime/unbacked.h"

namespace torch_ampdev::python {
namespace {

// The program's modes and transforms must not see the handler's ops.
class BelowAllModes {
 public:
  BelowAllModes() { Functions::set_disabled_state(at::impl::ALL_DISABLED); }
  BelowAllModes(const BelowAllModes&) = delete;
  ~BelowAllModes() { Functions::set_disabled_state(previous_); }

 private:
  using Functions = at::impl::PythonTorchFunctionTLS;
  using enum c10::DispatchKey;

  at::impl::TorchFunctionDisabledState previous_ = Functions::get_disabled_state();
  c10::impl::ExcludeDispatchKeyGuard keys_{
      c10::autocast_dispatch_keyset | c10::autograd_dispatch_keyset_with_ADInplaceOrView |
      c10::DispatchKeySet({Python, PythonTLSSnapshot, PythonDispatcher, PreDispatch, Tracer,
                           Functionalize, VmapMode, FuncTorchVmapMode,
                           FuncTorchDynamicLayerFrontMode, FuncTorchDynamicLayerBackMode})};
};

// Python sees only these. Autograd reuses a tensor's memory if nothing else refers to it, and a
// Python object would outlast the call.
at::Tensor shallow_copy(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.unsafeGetTensorImpl()->is_wrapped_number()) return tensor;
  return at::Tensor(tensor.unsafeGetTensorImpl()->shallow_copy_and_detach(
      c10::VariableVersion(0), /*allow_tensor_metadata_change=*/true));
}

pybind11::object argument_to_python(const c10::Argument& schema, const c10::IValue& value) {
  c10::TypePtr type = schema.real_type();
  if (const auto* optional = type->castRaw<c10::OptionalType>()) type = optional->getElementType();
  const auto borrow = [](auto* object) {
    return pybind11::reinterpret_borrow<pybind11::object>(reinterpret_cast<PyObject*>(object));
  };
  if (value.isInt() && type->kind() == c10::TypeKind::ScalarTypeType)
    return borrow(torch::getTHPDtype(value.toScalarType()));
  if (value.isInt() && type->kind() == c10::TypeKind::LayoutType)
    return borrow(torch::getTHPLayout(value.toLayout()));
  if (value.isInt() && type->kind() == c10::TypeKind::MemoryFormatType)
    return pybind11::cast(value.toMemoryFormat());
  return torch::jit::toPyObject(value);
}

// A launch that waits for the handler's decision.
struct PendingLaunch {
  pybind11::list operands() const {
    pybind11::list all;
    for (const bridge::Operand& operand : launch.operands) {
      if (operand.tensor.unsafeGetTensorImpl()->is_wrapped_number()) continue;
      all.append(pybind11::make_tuple(operand.argument, shallow_copy(operand.tensor),
                                      operand.is_read, operand.is_written,
                                      static_cast<int>(observers::values_of(operand.tensor))));
    }
    return all;
  }

  pybind11::list arguments() {
    pybind11::list all;
    const auto& schema = launch.op.schema().arguments();
    for (size_t position = 0; position < schema.size(); ++position) {
      const auto copy = [&](const at::Tensor& tensor) {
        at::Tensor shallow = shallow_copy(tensor);
        if (schema[position].is_out()) outs.emplace_back(tensor, shallow);
        return shallow;
      };
      all.append(argument_to_python(schema[position],
                                    bridge::replace_tensors(launch.arguments[position], copy)));
    }
    return all;
  }

  bridge::Stack results_from(const pybind11::list& given) const {
    for (const auto& [out, shallow] : outs) {
      if (out.sizes() == shallow.sizes()) continue;
      out.unsafeGetTensorImpl()->set_sizes_and_strides(shallow.sizes(), shallow.strides());
    }
    const c10::FunctionSchema& schema = launch.op.schema();
    bridge::Stack results;
    for (size_t index = 0; index < schema.returns().size(); ++index) {
      const auto position = bridge::returned_argument(schema, index);
      results.push_back(
          position ? launch.arguments[*position]
                   : bridge::replace_tensors(
                         torch::jit::toIValue(given[index], schema.returns()[index].type()),
                         shallow_copy));
    }
    return results;
  }

  const bridge::Launch& launch;
  bool moves_no_values = false;
  std::vector<std::pair<at::Tensor, at::Tensor>> outs = {};  // The handler may resize the second.
};

// The dense tensors that a launch has made or written.
std::vector<at::Tensor> outputs_of(const bridge::Launch& launch, const bridge::Stack& results) {
  std::vector<at::Tensor> outputs;
  const auto add = [&](const at::Tensor& tensor) {
    if (!bridge::is_any_sparse(tensor)) return outputs.push_back(shallow_copy(tensor));
    outputs.push_back(shallow_copy(bridge::sparse_parts(tensor).back()));
  };
  for (const bridge::Operand& operand : launch.operands) {
    if (operand.is_written) add(operand.tensor);
  }
  for (size_t index = 0; index < results.size(); ++index) {
    if (!bridge::returned_argument(launch.op.schema(), index))
      bridge::for_each_tensor(results[index], add);
  }
  return outputs;
}

// The handler gives the results as a list. Otherwise the launch runs, and if the handler gave a
// function, that is then called with the outputs.
bridge::Stack ask_handler(pybind11::handle handler, const bridge::Launch& launch,
                          c10::function_ref<bridge::Stack()> proceed) {
  // gloo's threads copy CPU tensors while the thread that has the GIL may be waiting for them.
  if (launch.stream.device().is_cpu() && !PyGILState_GetThisThreadState()) return proceed();
  const pybind11::gil_scoped_acquire gil;
  PendingLaunch pending{launch};
  pybind11::object answer;
  {
    const BelowAllModes plain;
    answer = handler(pybind11::cast(&pending, pybind11::return_value_policy::reference));
    if (pybind11::isinstance<pybind11::list>(answer)) return pending.results_from(answer);
    pending.outs.clear();
  }
  bridge::Stack results = [&] {
    const pybind11::gil_scoped_release no_gil;
    return pending.moves_no_values ? observers::move_no_values(launch, proceed) : proceed();
  }();
  if (!answer.is_none()) {
    const BelowAllModes plain;
    answer(outputs_of(launch, results));
  }
  return results;
}

void start_shapes_only(pybind11::function handler) {
  // The handler is leaked, since ops may run until the process ends.
  const bridge::Interceptor interceptor = std::bind_front(&ask_handler, handler.release());
  bridge::add_interceptor(std::make_shared<const bridge::Interceptor>(interceptor));
  observers::intercept_cpu_ops(interceptor, runtime::kUnbackedBytes);
}

}  // namespace

void bind_shapes_only(pybind11::module_& module) {
  using observers::Values;
  pybind11::class_<PendingLaunch>(module, "PendingLaunch")
      .def_property_readonly(
          "op",
          [](const PendingLaunch& self) { return c10::toString(self.launch.op.operator_name()); })
      .def_property_readonly("device",
                             [](const PendingLaunch& self) { return self.launch.stream.device(); })
      .def_readwrite("moves_no_values", &PendingLaunch::moves_no_values)
      .def("operands", &PendingLaunch::operands)
      .def("arguments", &PendingLaunch::arguments)
      .def("convolution_format",
           [](const PendingLaunch& self) { return observers::convolution_format(self.launch); })
      .def("run_host_checks", torch::wrap_pybind_function([](const PendingLaunch& self) {
             observers::run_host_checks(self.launch);
           }));
  module.attr("UNBACKED_BYTES") = runtime::kUnbackedBytes;
  module.def("is_shapes_only", [] { return ampdrv::settings().is_shapes_only; });
  module.def("start_shapes_only", &start_shapes_only);
  module.def("set_dry_run", &observers::set_dry_run);
  module.def("values_of", [](const at::Tensor& tensor) {
    return static_cast<int>(observers::values_of(tensor));
  });
  module.def("set_values", [](const at::Tensor& tensor, int values) {
    observers::set_values(tensor, static_cast<Values>(values));
  });
  module.def("count_as_kept", &observers::count_as_kept);
  module.def("kept_bytes", &observers::kept_bytes);
  module.def("discard_pages", &observers::discard_pages);
  module.def("storage_bytes", [](const at::Tensor& tensor) {
    return tensor.has_storage() ? tensor.storage().nbytes() : 0;
  });
}

}  // namespace torch_ampdev::python

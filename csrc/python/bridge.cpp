// Launches as Python sees them, and what the tests need to audit the tables.
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "bridge/device_check.h"
#include "bridge/launch.h"
#include "bridge/tables.h"
#include "python/bindings.h"

namespace torch_ampdev::python {
namespace {

using bridge::Launch;

// Calls `function(launch, proceed)` for each launch. It must call `proceed`, which gives the
// tensors among the results.
class PythonInterceptor {
 public:
  explicit PythonInterceptor(pybind11::function function) {
    *function_ = std::move(function);
    bridge::add_interceptor(interceptor_);
  }
  PythonInterceptor(const PythonInterceptor&) = delete;
  ~PythonInterceptor() { stop(); }

  // With the GIL. An op on another thread may be the last to let go of the interceptor, without it.
  void stop() {
    bridge::remove_interceptor(interceptor_);
    *function_ = {};
  }

 private:
  static bridge::Stack intercept(const std::shared_ptr<pybind11::object>& function,
                                 const Launch& launch, c10::function_ref<bridge::Stack()> proceed) {
    bridge::Results results;
    const auto run = [&] {
      results = proceed();
      std::vector<at::Tensor> tensors;
      for (const c10::IValue& result : *results) {
        bridge::for_each_tensor(result,
                                [&](const at::Tensor& tensor) { tensors.push_back(tensor); });
      }
      return tensors;
    };
    const pybind11::gil_scoped_acquire gil;
    const pybind11::object held = *function;
    const pybind11::cpp_function go_on(torch::wrap_pybind_function_no_gil(run));
    held ? held(Launch(launch), go_on) : go_on();
    TORCH_CHECK(results, "An interceptor written in Python must call `proceed`.");
    return std::move(*results);
  }

  std::shared_ptr<pybind11::object> function_ = std::make_shared<pybind11::object>();
  std::shared_ptr<const bridge::Interceptor> interceptor_ =
      std::make_shared<bridge::Interceptor>(std::bind_front(&intercept, function_));
};

}  // namespace

void bind_bridge(pybind11::module_& module) {
  using bridge::Operand, bridge::Reason, bridge::Row, bridge::Selector;
  pybind11::class_<Operand>(module, "LaunchOperand")
      .def_readonly("argument", &Operand::argument)
      .def_readonly("tensor", &Operand::tensor)
      .def_readonly("is_read", &Operand::is_read)
      .def_readonly("is_written", &Operand::is_written);
  pybind11::class_<Launch>(module, "Launch")
      .def_property_readonly(
          "op", [](const Launch& self) { return c10::toString(self.op.operator_name()); })
      .def_readonly("stream", &Launch::stream)
      .def_readonly("operands", &Launch::operands)
      .def_readonly("waits", &Launch::waits);
  pybind11::class_<PythonInterceptor>(module, "Interceptor")
      .def(pybind11::init<pybind11::function>())
      .def("stop", &PythonInterceptor::stop);

  pybind11::enum_<Reason>(module, "Reason")
      .value("structure", Reason::structure)
      .value("cuda_rule", Reason::cuda_rule)
      .value("cuda_only", Reason::cuda_only)
      .value("speed", Reason::speed);
  pybind11::class_<Row>(module, "Row")
      .def_readonly("kind", &Row::kind)
      .def_readonly("reason", &Row::reason)
      .def_readonly("ops", &Row::ops);
  pybind11::class_<Selector>(module, "Selector")
      .def_readonly("families", &Selector::families)
      .def_readonly("argument", &Selector::argument);
  module.def("table_rows", &bridge::table_rows);
  module.def("effect_selectors", &bridge::Effects::selectors);
  module.def("placement_selectors", &bridge::DeviceCheck::selectors);
  module.def("set_speed_kernels", &bridge::set_speed_kernels);
}

}  // namespace torch_ampdev::python

#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "distributed/errors.h"
#include "distributed/work.h"
#include "python/bindings.h"

namespace torch_ampdev::python {
namespace {

template <typename Error>
void bind_retyped(pybind11::module_& module, const char* name, pybind11::handle on_gpu,
                  pybind11::handle earlier) {
  pybind11::register_exception<Error>(module, name, pybind11::make_tuple(on_gpu, earlier));
}

bool wait_without_gil(c10::function_ref<bool()> wait) {
  std::optional<pybind11::gil_scoped_release> no_gil;
  if (Py_IsInitialized() && PyGILState_Check()) no_gil.emplace();
  return wait();
}

}  // namespace

void bind_distributed(pybind11::module_& module) {
  using namespace distributed;
  using WithoutGil = pybind11::call_guard<pybind11::gil_scoped_release>;
  set_waiter(&wait_without_gil);
  bind_retyped<ValueAndRuntimeError>(module, "ValueError", PyExc_ValueError, PyExc_RuntimeError);
  bind_retyped<TypeAndRuntimeError>(module, "TypeError", PyExc_TypeError, PyExc_RuntimeError);
  bind_retyped<RuntimeAndValueError>(module, "RuntimeError", PyExc_RuntimeError, PyExc_ValueError);

  pybind11::enum_<Kind>(module, "WorkKind")
      .value("collective", Kind::collective)
      .value("send", Kind::send)
      .value("receive", Kind::receive);
  module.def("start_coalescing", &open_batch);
  module.def("end_coalescing", &end_coalescing, WithoutGil());
  module.def("group_error", [](GroupId group) { return static_cast<int>(result_of_group(group)); });
  module.def("close_group", &close_group, WithoutGil());
  module.def("note_group_finished",
             torch::wrap_pybind_function([](GroupId group) { end_of_group(group).finish(); }));
}

}  // namespace torch_ampdev::python

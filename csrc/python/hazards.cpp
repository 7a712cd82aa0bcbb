#include "runtime/hazards.h"

#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>

#include "bridge/asserts.h"
#include "python/bindings.h"
#include "runtime/retyped.h"
#include "runtime/strict.h"

namespace torch_ampdev::python {
namespace {

// Never freed: an op may call them while Python exits.
pybind11::handle warn_in_python, find_line_in_python, raise_by_name;

// An error leaves as torch's own type, which autograd's engine carries between threads.
std::string call_python(pybind11::handle function, const auto&... arguments) {
  const pybind11::gil_scoped_acquire gil;
  try {
    return pybind11::str(function(arguments...));
  } catch (pybind11::error_already_set& raised) {
    raised.restore();
    python_error error;
    error.persist();
    throw error;
  }
}

void set_hazard_handlers(pybind11::function warn, pybind11::function find_users_line,
                         pybind11::function raise) {
  warn_in_python = warn.release();
  find_line_in_python = find_users_line.release();
  raise_by_name = raise.release();
  runtime::set_hazard_handler([](const std::string& text) { call_python(warn_in_python, text); });
  runtime::raise_in_python = [](const char* name, const char* text) {
    call_python(raise_by_name, name, torch::processErrorMsg(text));
  };
  runtime::set_assert_hooks(
      {[] { return call_python(find_line_in_python); },
       [](const std::string& text) { call_python(raise_by_name, "AcceleratorError", text); }});
}

}  // namespace

void bind_hazards(pybind11::module_& module) {
  module.def("set_hazard_handlers", &set_hazard_handlers);
  module.def("warn_of_refusal", torch::wrap_pybind_function(runtime::warn_of_refusal));
  module.def("is_strict", &runtime::is_strict);
  module.def("set_strict", &runtime::set_strict);
  module.def("fail_assert",
             torch::wrap_pybind_function([](const std::string& op, const std::string& cause) {
               bridge::fail_assert({op, cause});
             }));
  module.def("forget_failed_assert", &runtime::forget_failed_assert);
  module.def("assert_selectors", &bridge::Asserts::selectors);
}

}  // namespace torch_ampdev::python

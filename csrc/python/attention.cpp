#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>

#include "ops/attention/backends.h"
#include "python/bindings.h"

namespace torch_ampdev::python {

void bind_attention(pybind11::module_& module) {
  module.def("objection_to_attention", torch::wrap_pybind_function(&ops::objection_to_attention));
}

}  // namespace torch_ampdev::python

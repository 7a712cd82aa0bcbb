#include <torch/csrc/Event.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/Generator.h>

#include "python/bindings.h"
#include "runtime/autograd_threads.h"
#include "runtime/devices.h"
#include "runtime/generator.h"
#include "runtime/identity.h"
#include "runtime/streams.h"

namespace torch_ampdev::python {
namespace {

const c10::Event& unpack_event(pybind11::handle event) {
  if (!PyObject_TypeCheck(event.ptr(), THPEventClass))
    throw pybind11::type_error("Expected an Event");
  return reinterpret_cast<THPEvent*>(event.ptr())->event;
}

}  // namespace

void bind_runtime(pybind11::module_& module) {
  module.def("device_type", [] { return runtime::identity().name; });
  module.def("device_count", [] { return int{runtime::device_count()}; });
  module.def("current_device", [] { return int{runtime::current_device().index()}; });
  module.def("set_device", &runtime::set_current_device);
  module.def("refuse_device", torch::wrap_pybind_function(runtime::refuse_device));
  module.def("mark_in_use", &runtime::mark_in_use);
  module.def("is_in_use", &runtime::is_in_use);
  module.def("is_in_bad_fork", &runtime::is_in_bad_fork);
  module.def("drain_autograd_threads", &runtime::drain_autograd_threads,
             pybind11::call_guard<pybind11::gil_scoped_release>());
  module.def("default_generator", [](c10::DeviceIndex index) {
    return pybind11::reinterpret_steal<pybind11::object>(
        THPGenerator_initDefaultGenerator(runtime::default_generator(index)));
  });
  module.def("elapsed_time",
             torch::wrap_pybind_function([](pybind11::handle start, pybind11::handle end) {
               return unpack_event(start).elapsedTime(unpack_event(end));
             }));
  module.attr("POOLED_STREAMS") = runtime::kPooledStreams;
  module.def("stream_priority", &runtime::priority_of);
}

}  // namespace torch_ampdev::python

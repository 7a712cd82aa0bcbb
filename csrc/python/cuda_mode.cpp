#include <pybind11/stl.h>
#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/Exceptions.h>

#include "ampdrv/settings.h"
#include "bridge/launch.h"
#include "bridge/registration.h"
#include "python/bindings.h"
#include "runtime/devices.h"
#include "runtime/pinned_memory.h"

namespace torch_ampdev::python {

void bind_cuda_mode(pybind11::module_& module) {
  module.def("check_environment", [] { ampdrv::read_settings(); });
  module.def("cover_cuda_kernels", &bridge::override_cuda_kernels);
  module.def("limit_device_count", &runtime::limit_device_count);
  module.def("pin", &runtime::pin);
  module.def("unpin", &runtime::unpin);
  module.def("resize_storage",
             torch::wrap_pybind_function([](pybind11::handle storage, size_t bytes) {
               bridge::resize_storage(torch::createStorage(storage.ptr()), bytes);
             }));
}

}  // namespace torch_ampdev::python

#include "runtime/sharing.h"

#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/Exceptions.h>

#include "ampdrv/ipc.h"
#include "distributed/in_flight.h"
#include "python/bindings.h"
#include "runtime/identity.h"

namespace torch_ampdev::python {
namespace {

pybind11::bytes share_storage(pybind11::handle object) {
  const c10::Storage storage = torch::createStorage(object.ptr());
  TORCH_CHECK(runtime::is_ours(storage.device()) && storage.nbytes() > 0,
              "_share_cuda_: only available on CUDA");
  if (runtime::has_borrowed_memory(storage)) {
    TORCH_WARN(
        "This tensor borrows its memory, as through DLPack. Once it is sent to another process, it "
        "no longer shares that memory with its source, though it would on a GPU. Send the source.");
  }
  std::string handle;
  {
    const pybind11::gil_scoped_release no_gil;
    if (!runtime::hold_shared_memory(storage)) distributed::wait_for_users_of(storage);
    handle = runtime::share_storage(storage);
  }
  return handle;
}

pybind11::object open_shared_storage(const std::string& handle, c10::DeviceIndex index) {
  return pybind11::reinterpret_steal<pybind11::object>(
      torch::createPyObject(runtime::open_shared_storage(handle, index)));
}

}  // namespace

void bind_sharing(pybind11::module_& module) {
  module.def("share_storage", torch::wrap_pybind_function(share_storage));
  module.def("open_shared_storage", torch::wrap_pybind_function(open_shared_storage));
  module.def("ipc_collect", &ampdrv::ipc::collect);
}

}  // namespace torch_ampdev::python

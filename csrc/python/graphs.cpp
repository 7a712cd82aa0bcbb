// CUDA graphs, what Inductor's trees of them need of the allocator, and the host's waits.
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "bridge/calls.h"
#include "observers/graph.h"
#include "observers/syncs.h"
#include "python/bindings.h"
#include "runtime/allocator.h"

namespace torch_ampdev::python {
namespace {

using TensorVector = std::vector<at::Tensor>;

// A graph may drop it on a thread without the GIL.
std::shared_ptr<pybind11::object> share_between_threads(pybind11::object object) {
  return {new pybind11::object(std::move(object)), [](pybind11::object* held) {
            if (!Py_IsInitialized()) return;
            const pybind11::gil_scoped_acquire gil;
            delete held;
          }};
}

TensorVector launch_function(c10::Device device, const TensorVector& read,
                             const TensorVector& written, pybind11::function function) {
  const auto body = [held = share_between_threads(std::move(function))](at::TensorList to_read,
                                                                        at::TensorList to_write) {
    const pybind11::gil_scoped_acquire gil;
    return (*held)(to_read.vec(), to_write.vec()).cast<TensorVector>();
  };
  const pybind11::gil_scoped_release no_gil;
  return bridge::launch_call(device, read, written, body);
}

pybind11::handle hear_of_sync;  // Never freed: an op may call it while Python exits.

void set_sync_handler(std::optional<pybind11::function> handler) {
  if (!handler) return observers::set_sync_handler(nullptr);
  hear_of_sync = handler->release();
  observers::set_sync_handler([](const std::string& call, int count) {
    const pybind11::gil_scoped_acquire gil;
    hear_of_sync(call, count);
  });
}

// The trees name a storage by its `_cdata`.
c10::StorageImpl& storage_at(uintptr_t address) {
  return *reinterpret_cast<c10::StorageImpl*>(address);
}

bool owns_memory(uintptr_t storage) {
  return storage_at(storage).data_ptr().get_deleter() == runtime::device_allocator()->raw_deleter();
}

// Gives the storage's address. One that owned its memory frees it, and goes on pointing there.
uintptr_t set_owns_memory(uintptr_t address, bool owns) {
  c10::StorageImpl& storage = storage_at(address);
  void* const data = storage.data_ptr().get();
  if (owns == owns_memory(address)) return reinterpret_cast<uintptr_t>(data);
  storage.set_data_ptr_noswap(
      owns ? c10::DataPtr(data, data, runtime::device_allocator()->raw_deleter(), storage.device())
           : c10::DataPtr(data, storage.device()));
  return reinterpret_cast<uintptr_t>(data);
}

void bind_graph_pools(pybind11::module_& module) {
  using ampdrv::pool::GraphBlock;
  pybind11::class_<GraphBlock>(module, "GraphBlock")
      .def_property_readonly(
          "data", [](const GraphBlock& self) { return reinterpret_cast<uintptr_t>(self.data); })
      .def("release",
           [](const GraphBlock& self) { runtime::device_allocator()->raw_deallocate(self.data); });
  module.def("blocks_in_graph_pool", &ampdrv::pool::blocks_in_graph_pool);
  module.def("restore_in_graph_pool", &ampdrv::pool::restore_in_graph_pool);
  module.def("owns_memory", &owns_memory);
  module.def("set_owns_memory", &set_owns_memory);
  module.def("forbid_storage_access", [](uintptr_t storage, const std::string& message) {
    storage_at(storage).release_data_and_set_meta_custom_data_ptr_error_msg_(message);
  });
  module.def("forbid_tensor_access", [](const at::Tensor& tensor, const std::string& message) {
    tensor.unsafeGetTensorImpl()->release_storage_and_set_meta_custom_data_ptr_error_msg_(message);
  });
}

}  // namespace

void bind_graphs(pybind11::module_& module) {
  using observers::Graph;
  pybind11::class_<Graph>(module, "Graph")
      .def(pybind11::init<>())
      .def("register_generator", torch::wrap_pybind_function(&Graph::register_generator))
      .def("begin_capture", torch::wrap_pybind_function_no_gil(&Graph::begin_capture))
      .def("end_capture", torch::wrap_pybind_function_no_gil(&Graph::end_capture))
      .def("replay", torch::wrap_pybind_function_no_gil(&Graph::replay))
      .def("reset", torch::wrap_pybind_function(&Graph::reset))
      .def("is_captured", &Graph::is_captured)
      .def("ops", &Graph::ops);
  module.def("is_current_stream_capturing", &runtime::is_current_stream_capturing);
  module.def("is_rehearsing", [] { return runtime::Rehearsal::current() != nullptr; });
  module.def("launch_function", torch::wrap_pybind_function(launch_function));
  bind_graph_pools(module);

  module.def("sync_debug_mode", [] { return static_cast<int>(observers::sync_debug_mode()); });
  module.def("set_sync_debug_mode", [](int mode) {
    observers::set_sync_debug_mode(static_cast<observers::SyncDebugMode>(mode));
  });
  module.def("set_sync_handler", &set_sync_handler);
}

}  // namespace torch_ampdev::python

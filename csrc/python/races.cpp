// Tells the race checker which line of the user's code is running.
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/utils/pybind.h>

#include "observers/race_checker.h"
#include "observers/sleep.h"
#include "python/bindings.h"

namespace torch_ampdev::python {
namespace {

using observers::SourceLine;

// Never freed: an op may use them while Python exits.
pybind11::handle is_users_file, find_users_frame;
pybind11::handle
    names_of_files;  // For each file, its name as bytes, or None if it is not the user's.

SourceLine line_of_frame(PyFrameObject* frame) {
  const auto code = pybind11::reinterpret_steal<pybind11::object>(
      reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  const pybind11::handle file = reinterpret_cast<PyCodeObject*>(code.ptr())->co_filename;
  PyObject* name = PyDict_GetItem(names_of_files.ptr(), file.ptr());
  if (name == nullptr) {
    const pybind11::object value = is_users_file(file).cast<bool>()
                                       ? file.attr("encode")("utf-8", "backslashreplace")
                                       : pybind11::object(pybind11::none());
    name = PyDict_SetDefault(names_of_files.ptr(), file.ptr(), value.ptr());
    if (name == nullptr) throw pybind11::error_already_set();
  }
  if (name == Py_None) return {};
  return {PyBytes_AS_STRING(name), PyFrame_GetLineNumber(frame)};
}

SourceLine line_in_this_thread() {
  auto frame = pybind11::reinterpret_borrow<pybind11::object>(
      reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (frame) {
    auto* const raw = reinterpret_cast<PyFrameObject*>(frame.ptr());
    if (const SourceLine line = line_of_frame(raw); line.file) return line;
    frame = pybind11::reinterpret_steal<pybind11::object>(
        reinterpret_cast<PyObject*>(PyFrame_GetBack(raw)));
  }
  return {};
}

// Autograd's thread has none of the user's frames, but for a hook's.
SourceLine line_that_called_backward() {
  thread_local std::pair<int, SourceLine> last{-1, {}};
  const int task = torch::autograd::get_current_graph_task_id();
  if (task == -1) return {};
  if (task != last.first) {
    last = {task, line_of_frame(reinterpret_cast<PyFrameObject*>(find_users_frame().ptr()))};
  }
  return last.second;
}

SourceLine find_users_line() {
  if (!Py_IsInitialized()) return {};
  const pybind11::gil_scoped_acquire gil;
  const SourceLine line = line_in_this_thread();
  return line.file ? line : line_that_called_backward();
}

}  // namespace

void bind_races(pybind11::module_& module) {
  module.def("set_frame_finders", [](pybind11::function is_users, pybind11::function find_frame) {
    is_users_file = is_users.release();
    find_users_frame = find_frame.release();
    names_of_files = pybind11::dict().release();
    observers::set_line_finder(&find_users_line);
  });
  module.def("sleep", torch::wrap_pybind_function(observers::sleep_on_current_stream));
}

}  // namespace torch_ampdev::python

// Errors whose type on a GPU is not the one that earlier releases raised. Python sees both.
#pragma once

#include <c10/util/Exception.h>

namespace torch_ampdev::runtime {

// In a Python program it raises the class of that name in torch_ampdev/_errors.py. C++ needs none,
// since its narrower errors are c10::Errors too. It may take the GIL.
extern void (*raise_in_python)(const char* name, const char* message);

// A plain error from `call` was a NotImplementedError.
auto once_not_implemented(const auto& call) {
  try {
    return call();
  } catch (const c10::Error& error) {
    if (typeid(error) != typeid(c10::Error)) throw;
    if (raise_in_python) raise_in_python("RuntimeError", error.what_without_backtrace());
    C10_THROW_ERROR(NotImplementedError, error.msg());
  }
}

// An IndexError from `call` was a RuntimeError.
auto once_runtime_error(const auto& call) {
  try {
    return call();
  } catch (const c10::IndexError& error) {
    if (raise_in_python) raise_in_python("IndexError", error.what_without_backtrace());
    throw;
  }
}

}  // namespace torch_ampdev::runtime

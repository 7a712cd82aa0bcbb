#pragma once

#include <ATen/TensorIterator.h>

#include <cstdint>

namespace torch_ampdev::host {

// Makes a TensorIterator's two-dimensional loop of `row(start, byte strides, length)`, where
// start(operand) points into the row. ATen's own adapter does not compile without warnings.
template <typename Row>
auto by_rows(const at::TensorIteratorBase& iterator, const Row& row) {
  return [&row, operands = iterator.ntensors()](char** data, const int64_t* strides, int64_t length,
                                                int64_t rows) {
    for (int64_t index = 0; index < rows; ++index) {
      row([&](int operand) { return data[operand] + index * strides[operands + operand]; }, strides,
          length);
    }
  };
}

}  // namespace torch_ampdev::host

// What the shapes-only mode knows of each storage's values.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_ampdev::observers {

enum class Values {
  known,    // They are what a real run would have.
  assumed,  // They follow from a choice that was made in place of the data's, such as a routing.
  unknown,
};

// A storage is known until it is told otherwise.
Values values_of(const at::Tensor& tensor);
void set_values(const at::Tensor& tensor, Values values);

// Counts the storage in `kept_bytes` until it dies or its values become unknown.
void count_as_kept(const at::Tensor& tensor);
size_t kept_bytes();

// Gives the host back the storage's pages, after which it reads as zeros. False if it cannot.
bool discard_pages(const at::Tensor& tensor);

}  // namespace torch_ampdev::observers

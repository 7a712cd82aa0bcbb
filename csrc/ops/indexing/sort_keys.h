// Which of several equal elements CUDA's sorting kernels put first.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <span>

namespace torch_ampdev::ops {

// Integers that ascend in the order wanted. NaN counts as the greatest value.
using SortKeys = std::span<int64_t>;

// Whether for_each_slice takes the tensor: its dtype is real, and it has a dimension and a value.
bool has_sort_keys(const at::Tensor& values);

// Takes a slice's keys, in which -0 is less than 0, and its positions. It may change both.
using SliceVisitor = c10::function_ref<void(SortKeys, std::span<int64_t>)>;

// Has `visit` rewrite each slice of `positions` along `dim`, in which alone its size may differ.
void for_each_slice(const at::Tensor& values, int64_t dim, bool descending,
                    const at::Tensor& positions, SliceVisitor visit);

// The same, for a new tensor with `count` positions in a slice.
at::Tensor pick_from_slices(const at::Tensor& values, int64_t dim, bool descending, int64_t count,
                            SliceVisitor visit);

// Gives -0 the key of 0. Only selection by radix tells them apart.
void merge_zeros(SortKeys keys, const at::Tensor& values, bool descending);

// Unless asked to be stable, CUDA sorts up to this many elements by a bitonic network.
inline constexpr int64_t kBitonicSlots = 32;

// Orders the positions by their keys. Equal ones keep their order, or take the network's.
void sort_positions(SortKeys keys, std::span<int64_t> positions, bool is_stable);

}  // namespace torch_ampdev::ops

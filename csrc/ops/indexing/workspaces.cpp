// Sorts, and the ops that CUDA builds on them so as to add in a fixed order.
#include "ops/workspaces.h"

namespace torch_ampdev::ops {
namespace {

constexpr int64_t kLongestSortInABlock = 4096;

void charge_sort(const Footprint& call, const Tensor& input, int64_t dim) {
  if (input.dim() == 0 || input.size(dim) <= kLongestSortInABlock) return;
  // The sorted dimension is moved innermost, and the results are moved back.
  const bool is_moved = input.stride(dim) != 1 || !input.is_non_overlapping_and_dense();
  const int64_t indices = input.numel() * kIndexBytes;
  const Workspace moved[] = {call.copy_if(is_moved, input), call.copy_if(is_moved, input),
                             call.take(is_moved ? indices : 0, "copy")};
  const Workspace positions = call.take(indices, "sort");
  charge_radix_sort(call, bytes_of(input) + indices);
}

void sort_workspace(const Footprint& call, const Tensor& input) {
  call.charge_results();
  charge_sort(call, input, call["dim"].toInt());
}

// Few values are selected in place. Their sort has results of its own, if it is a long one.
void topk_workspace(const Footprint& call, const Tensor& input, int64_t k, int64_t dim, bool,
                    bool is_sorted) {
  call.charge_results();
  const Workspace copy = call.contiguous(input);
  if (!is_sorted || k <= kLongestSortInABlock) return;
  const Workspace sorted = call.take(bytes_of(call.result(0)) + bytes_of(call.result(1)), "sort");
  charge_sort(call, call.result(), dim);
}

void median_workspace(const Footprint& call, const Tensor& input) {
  const int64_t indices = input.numel() * kIndexBytes;
  const Workspace copy = call.contiguous(input);
  const Workspace sorted[] = {call.take(bytes_of(input), "sort"), call.take(indices, "sort")};
  if (input.numel() <= kLongestSortInABlock) return;
  const Workspace positions = call.take(indices, "sort");
  charge_radix_sort(call, bytes_of(input) + indices);
}

// The values and the counts have room for an input with no repeats.
void unique_workspace(const Footprint& call, const Tensor& input) {
  const bool has_inverse = call["return_inverse"].toBool();
  const int64_t indices = input.numel() * kIndexBytes, order = has_inverse ? indices : 0;
  const Workspace copy = call.contiguous(input);
  const Workspace sorted[] = {call.take(bytes_of(input), "sort"), call.take(order, "sort")};
  Workspace positions = call.take(order, "sort");
  charge_radix_sort(call, bytes_of(input) + order);
  positions.reset();
  call.charge(1);
  call.charge_as(0, bytes_of(input));
  if (call.find("return_counts").toOptional<bool>() == true) call.charge_as(2, indices);
}

// A mask becomes the coordinates of what it selects.
void masked_select_workspace(const Footprint& call, const Tensor& input, const Tensor& mask) {
  const int64_t dims = std::max({input.dim(), mask.dim(), int64_t{1}});
  const Workspace coordinates = call.take(call.result().numel() * dims * kIndexBytes, "indexing");
  call.charge_results();
}

// How many places the indices name, given the number of values that they cover.
int64_t count_places(const Tensor& indexed, const IValue& indices, int64_t covered) {
  int64_t dim = 0, in_a_place = 1;
  for (const IValue& index : indices.toListRef()) {
    const bool is_given = index.isTensor() && index.toTensor().defined();
    if (!is_given) in_a_place *= indexed.size(dim);
    dim += is_given && index.toTensor().element_size() == 1 ? index.toTensor().dim() : 1;
  }
  for (; dim < indexed.dim(); ++dim) in_a_place *= indexed.size(dim);
  return in_a_place == 0 ? 0 : covered / in_a_place;
}

void index_workspace(const Footprint& call, const Tensor& input, const IValue& indices) {
  int64_t masked_dims = 0;
  bridge::for_each_tensor(indices, [&](const Tensor& index) {
    if (index.element_size() == 1) masked_dims += index.dim();
  });
  if (masked_dims == 0) return;
  const int64_t places = count_places(input, indices, call.result().numel());
  const Workspace coordinates = call.take(places * masked_dims * kIndexBytes, "indexing");
  call.charge_results();
}

// To accumulate, CUDA sorts the places, and reads the values as contiguous rows.
void index_put_workspace(const Footprint& call, const Tensor& target, const IValue& indices,
                         const Tensor& values, bool accumulates) {
  if (!accumulates && !at::globalContext().deterministicAlgorithms()) return;
  int64_t places = count_places(target, indices, values.numel());
  bridge::for_each_tensor(indices, [&](const Tensor& index) {
    if (index.element_size() > 1) places = std::max(places, index.numel());
  });
  const int64_t list = places * kIndexBytes;
  const Workspace copies[] = {call.contiguous(target), call.contiguous(values)};
  const Workspace lists[] = {call.take(list, "indexing"), call.take(list, "indexing"),
                             call.take(list, "indexing"), call.take(list, "indexing")};
  charge_radix_sort(call, 2 * list);
}

// The lookups are sorted by row. Each run of up to ten has a partial sum, for which there is room
// as if every row of the table were looked up.
void charge_sorted_embedding_gradient(const Footprint& call, const Tensor& indices) {
  constexpr int64_t kLookupsInARun = 10;
  const Tensor& table = call.result();
  const auto take_list = [&](int64_t count) {
    return call.take(count * indices.element_size(), "embedding");
  };
  const int64_t lookups = indices.numel(), rows = std::min(lookups, table.size(0));
  const Workspace sorted[] = {take_list(lookups), take_list(lookups)};
  Workspace positions = take_list(lookups);
  charge_radix_sort(call, 2 * bytes_of(indices));
  positions.reset();
  call.charge_results();
  const int64_t runs = lookups / kLookupsInARun + rows;
  const Workspace starts[] = {take_list(lookups), take_list(rows), take_list(rows),
                              take_list(runs)};
  const Workspace sums = call.take(runs * table.size(1) * accumulator_bytes(table), "embedding");
}

void embedding_backward_workspace(const Footprint& call, const Tensor& upstream,
                                  const Tensor& indices) {
  constexpr int64_t kMostLookupsUnsorted = 3072;
  const Workspace copies[] = {call.contiguous(indices), call.contiguous(upstream)};
  if (indices.numel() > kMostLookupsUnsorted || call["scale_grad_by_freq"].toBool()) {
    charge_sorted_embedding_gradient(call, indices);
  }
  call.charge_results();
}

constexpr int64_t kBagMaximumMode = 2;

// The results are the output, each lookup's bag, the bags' sizes and the places of their maxima.
void embedding_bag_workspace(const Footprint& call, const Tensor&, const Tensor& indices,
                             const Tensor& offsets) {
  call.charge_as(2, bytes_of(offsets));
  call.charge_as(1, bytes_of(indices));
  call.charge(0);
  if (call["mode"].toInt() != kBagMaximumMode) call.charge_as(3, 0);
}

void embedding_bag_backward_workspace(const Footprint& call, const Tensor& upstream,
                                      const Tensor& indices) {
  const Workspace copy = call.contiguous(upstream);
  if (call["mode"].toInt() != kBagMaximumMode) charge_sorted_embedding_gradient(call, indices);
  call.charge_results();
}

}  // namespace

void charge_radix_sort(const Footprint& call, int64_t bytes) {
  // A second buffer, and each tile's counts.
  const Workspace scratch = call.take(bytes + bytes / 64, "sort");
}

AMPDEV_WORKSPACES(table) {
  table.add({"sort.*"}, sort_workspace);
  table.add({"topk.*"}, topk_workspace);
  table.add({"median", "nanmedian"}, median_workspace);
  table.add({"median.dim_values", "nanmedian.dim_values"}, copies_first({"self"}));
  table.add({"_unique", "_unique2"}, unique_workspace);
  table.add({"masked_select.*"}, masked_select_workspace);
  table.add({"index.*"}, index_workspace);
  table.add({"_index_put_impl_"}, index_put_workspace);
  table.add({"embedding_dense_backward"}, embedding_backward_workspace);
  table.add({"_embedding_bag", "_embedding_bag_forward_only"}, embedding_bag_workspace);
  table.add({"_embedding_bag_dense_backward"}, embedding_bag_backward_workspace);
}

}  // namespace torch_ampdev::ops

// sort, topk, kthvalue and mode, with CUDA's choice among equal elements.
#include "ops/indexing/sorting.h"

#include <algorithm>
#include <numeric>

#include "ops/indexing/sort_keys.h"
#include "ops/prelude.h"

namespace torch_ampdev::ops {
namespace {

using ValuesAndIndices = std::optional<std::tuple<Tensor, Tensor>>;

// ATen refuses `out` tensors of other dtypes, in its own words.
bool picks_by_keys(const Call& call, const Tensor& self) {
  const Tensor values = call.tensor("values"), indices = call.tensor("indices");
  return has_sort_keys(self) &&
         (!values.defined() || (values.dtype() == self.dtype() && indices.dtype() == at::kLong));
}

ValuesAndIndices with_values(const Tensor& self, int64_t dim, const Tensor& indices,
                             bool keeps_dim = true) {
  const Tensor values = self.gather(dim, indices);
  if (keeps_dim) return std::tuple(values, indices);
  return std::tuple(values.squeeze(dim), indices.squeeze(dim));
}

// A router wants a few from each of many short slices, where insertion mispredicts least.
int64_t kth_key(SortKeys keys, int64_t k) {
  if (std::array<int64_t, 8> least; k <= std::ssize(least)) {
    least.fill(INT64_MAX);
    for (int64_t key : keys) {
      if (std::ssize(keys) > kBitonicSlots && key >= least[k - 1]) continue;
      for (int64_t i = 0; i < k; ++i) {
        const int64_t held = least[i];
        least[i] = std::min(key, held);
        key = std::max(key, held);
      }
    }
    return least[k - 1];
  }
  constexpr int64_t kHeapsPart = 64;
  if (k * kHeapsPart <= std::ssize(keys)) {
    std::vector<int64_t> least(k);
    std::ranges::partial_sort_copy(keys, least);
    return least.back();
  }
  std::vector<int64_t> all(keys.begin(), keys.end());
  std::ranges::nth_element(all, all.begin() + k - 1);
  return all[k - 1];
}

// CUDA's sort of a long slice is always stable. ATen's vectorized sort is not, but running it and
// then ordering the ties is quicker than its stable one.
ValuesAndIndices sort_long_slices(const Call& call, int64_t dim, bool descending) {
  const Stack results = call.run_cpu_kernel(call.values.vec());
  const Tensor &values = results[0].toTensor(), &indices = results[1].toTensor();
  const auto order_ties = [&](SortKeys keys, std::span<int64_t> positions) {
    merge_zeros(keys, values, descending);
    for (size_t first = 0, end = 0; first < keys.size(); first = end) {
      while (end < keys.size() && keys[end] == keys[first]) ++end;
      const auto ties = positions.subspan(first, end - first);
      if (!std::ranges::is_sorted(ties)) std::ranges::sort(ties);
    }
  };
  for_each_slice(values, dim, descending, indices, order_ties);
  return std::tuple(values, indices);
}

ValuesAndIndices sort_slices(const Call& call, const Tensor& self, std::optional<bool> stable,
                             int64_t dim, bool descending) {
  if (!picks_by_keys(call, self) || stable != false) return kLeaveToAten;
  if (self.size(dim) > kBitonicSlots) return sort_long_slices(call, dim, descending);
  const auto sort = [&](SortKeys keys, std::span<int64_t> positions) {
    std::iota(positions.begin(), positions.end(), 0);
    merge_zeros(keys, self, descending);
    sort_positions(keys, positions, /*is_stable=*/false);
  };
  return with_values(self, dim, pick_from_slices(self, dim, descending, self.size(dim), sort));
}

ValuesAndIndices topk(const Call& call, const Tensor& self, int64_t k, int64_t dim, bool largest,
                      bool sorted) {
  if (!picks_by_keys(call, self) || self.dtype() == at::kBool || k < 1 || k > self.size(dim)) {
    return kLeaveToAten;
  }
  return with_values(self, dim, top_indices(self, k, dim, largest, sorted));
}

ValuesAndIndices first_kthvalue(const Call& call, const Tensor& self, int64_t k, int64_t dim,
                                bool keeps_dim) {
  if (!picks_by_keys(call, self) || self.dtype() == at::kBool || k < 1 || k > self.size(dim) ||
      self.is_alias_of(call.tensor("values"))) {
    return kLeaveToAten;
  }
  const auto find = [&](SortKeys keys, std::span<int64_t> position) {
    merge_zeros(keys, self, /*descending=*/false);
    position[0] = std::ranges::find(keys, kth_key(keys, k)) - keys.begin();
  };
  return with_values(self, dim, pick_from_slices(self, dim, false, 1, find), keeps_dim);
}

// A block holds two sorted elements in each thread, and reduces by halves within each warp and then
// among the warps. So of equal counts, the winner's lane and warp are the least when bit-reversed.
int precedence_in_block(int64_t position) {
  const auto reversed = [](int64_t lane) {
    int result = 0;
    for (int bit = 0; bit < 5; ++bit) result = result << 1 | (lane >> bit & 1);
    return result;
  };
  return reversed(position >> 6) << 6 | reversed(position >> 1) << 1 | (position & 1);
}

// One block gives the mode's last position. A longer slice gives the least mode's first position.
int64_t position_of_mode(SortKeys keys, bool has_nans) {
  constexpr int64_t kBlockElements = 2048;
  const bool is_one_block = std::ssize(keys) <= kBlockElements;
  std::vector<int64_t> sorted(keys.begin(), keys.end());
  std::ranges::sort(sorted);
  int64_t best = 0, most = 1;
  for (int64_t i = 1, count = 1; i < std::ssize(sorted); ++i) {
    if (has_nans && sorted[i] == INT64_MAX) break;  // No NaN equals another.
    count = sorted[i] == sorted[i - 1] ? count + 1 : 1;
    if (count > most ||
        (count == most && is_one_block && precedence_in_block(i) < precedence_in_block(best))) {
      best = i;
      most = count;
    }
  }
  if (!is_one_block) return std::ranges::find(keys, sorted[best]) - keys.begin();
  return keys.rend() - std::find(keys.rbegin(), keys.rend(), sorted[best]) - 1;
}

ValuesAndIndices mode(const Call& call, const Tensor& self, int64_t dim, bool keeps_dim) {
  if (!picks_by_keys(call, self)) return kLeaveToAten;
  const auto find = [&](SortKeys keys, std::span<int64_t> position) {
    merge_zeros(keys, self, /*descending=*/false);
    position[0] = position_of_mode(keys, self.is_floating_point());
  };
  return with_values(self, dim, pick_from_slices(self, dim, false, 1, find), keeps_dim);
}

}  // namespace

// CUDA finds the k-th key, takes all that beat it and then the first that equal it, and sorts last.
Tensor top_indices(const Tensor& values, int64_t k, int64_t dim, bool largest, bool sorted) {
  return pick_from_slices(values, dim, largest, k,
                          [&](SortKeys keys, std::span<int64_t> positions) {
                            const int64_t kth = kth_key(keys, k);
                            // The equal ones fill in from the end, until the better ones take their
                            // places.
                            auto better = positions.begin(), equal = positions.end();
                            for (int64_t i = 0; i < std::ssize(keys); ++i) {
                              if (keys[i] > kth) continue;
                              if (keys[i] < kth) {
                                *better++ = i;
                              } else if (equal > better) {
                                *--equal = i;
                              }
                            }
                            std::reverse(better, positions.end());
                            if (!sorted) return;
                            for (const int64_t position : positions)
                              merge_zeros(keys.subspan(position, 1), values, largest);
                            sort_positions(keys, positions, /*is_stable=*/false);
                          });
}

AMPDEV_HOST_KERNELS(table) {
  table.add(cuda_rule, {"sort.values_stable"}, sort_slices);
  table.add(cuda_rule, {"topk.values"}, topk);
  table.add(cuda_rule, {"kthvalue.values"}, first_kthvalue);
  table.add(cuda_rule, {"mode", "mode.values"}, mode);
}

}  // namespace torch_ampdev::ops

#pragma once

// Runs a kernel over a list of rows, each of which is `count` adjacent values of some tensors.

#include <algorithm>
#include <span>
#include <vector>

#include "kernels/format.h"
#include "kernels/tasks.h"

namespace torch_ampdev::kernels {

class MemoryUses {
 public:
  // Null is no use.
  void add(const void* data, int64_t count, Format format, bool is_write) {
    const auto begin = reinterpret_cast<uintptr_t>(data);
    if (data) uses_.push_back({begin, begin + count * element_size(format), is_write});
  }

  // Whether nothing that is written has another use.
  bool are_independent() {
    std::ranges::sort(uses_, {}, &Use::begin);
    uintptr_t used = 0, written = 0;
    for (const Use& use : uses_) {
      if (use.begin < (use.is_write ? used : written)) return false;
      used = std::max(used, use.end);
      if (use.is_write) written = use.end;
    }
    return true;
  }

 private:
  struct Use {
    uintptr_t begin, end;
    bool is_write;
  };
  std::vector<Use> uses_;
};

// Calls compute(row, first, end), with the result of taking one row after the other. If
// add_uses(row, uses) shows that the order does not matter, threads share out the rows laid end to
// end. Their sizes then do not matter, and each thread finds its part in its cache the next time.
template <typename Row>
void share_rows(std::span<const Row> rows, int64_t min_values_per_thread, const auto& add_uses,
                const auto& compute) {
  int64_t total = 0;
  for (const Row& row : rows) total += row.count;
  const auto compute_part = [&](int64_t begin, int64_t end) {
    for (const Row& row : rows) {
      const int64_t first = std::max<int64_t>(begin, 0), last = std::min(end, row.count);
      if (first < last) compute(row, first, last);
      begin -= row.count;
      end -= row.count;
    }
  };
  if (total <= min_values_per_thread) return compute_part(0, total);
  MemoryUses uses;
  for (const Row& row : rows) add_uses(row, uses);
  if (!uses.are_independent()) return compute_part(0, total);
  at::parallel_for(0, total, min_values_per_thread, compute_part);
}

}  // namespace torch_ampdev::kernels

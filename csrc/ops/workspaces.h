// What the families' workspace rules share.
#pragma once

#include "bridge/workspaces.h"
#include "kernels/integer.h"
#include "ops/prelude.h"

namespace torch_ampdev::ops {

using bridge::Footprint, runtime::Workspace;

inline constexpr int64_t kKiB = 1 << 10, kMiB = 1 << 20;
inline constexpr int64_t kFloatBytes = sizeof(float), kIndexBytes = sizeof(int64_t);

inline int64_t bytes_of(const Tensor& tensor) { return tensor.numel() * tensor.element_size(); }

// Of a sum's running value, which is fp32 for 16 bits.
inline int64_t accumulator_bytes(const Tensor& tensor) {
  return std::max(tensor.element_size(), kFloatBytes);
}

// Whether each tensor among the arguments is dense, and passes the test.
template <typename Test>
bool are_all(const bridge::Arguments& call, Test test) {
  return std::ranges::all_of(call.values, [&](const IValue& value) {
    if (!value.isTensor() || !value.toTensor().defined()) return true;
    return value.toTensor().layout() == at::kStrided && test(value.toTensor());
  });
}

// The shortcut of a rule that charges only copies.
[[gnu::flatten]] inline bool are_all_contiguous(const bridge::Arguments& call) {
  return are_all(call, [](const Tensor& tensor) { return tensor.is_contiguous(); });
}

// The rule for a kernel that makes these arguments contiguous, and then its results.
inline auto copies_first(std::vector<const char*> names) {
  return [names = std::move(names)](const Footprint& call) {
    c10::SmallVector<Workspace, 4> copies;
    for (const char* name : names) copies.push_back(call.contiguous(call[name].toTensor()));
    call.charge_results();
  };
}

// Charges this thread and stream, the first time.
void use_cublas(c10::Device device);

// What a reduction takes while it runs. `dims` is empty for all, and `accumulator` is in bytes.
void charge_reduction(const Footprint& call, const Tensor& input, at::IntArrayRef dims,
                      int64_t accumulator);

// What a sort of that many bytes of keys and values takes while it runs.
void charge_radix_sort(const Footprint& call, int64_t bytes);

}  // namespace torch_ampdev::ops

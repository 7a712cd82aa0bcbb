// CUDA scatters with atomic adds, so a 16-bit sum is rounded after each. The CPU sums in fp32.
#include <ATen/MemoryOverlap.h>
#include <ATen/TensorIterator.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/scatter_add_meta_dispatch.h>

#include "kernels/elementwise/stepwise_sums.h"
#include "ops/alerts.h"
#include "ops/dtypes.h"
#include "ops/widen.h"

namespace torch_ampdev::ops {
namespace {

// Asked for determinism, CUDA sorts the indices and uses no atomics.
bool adds_atomically(const Tensor& self, const Tensor& index) {
  return is_16_bit_float(self.scalar_type()) && self.dim() > 0 && index.numel() > 1 &&
         !at::globalContext().deterministicAlgorithms();
}

void add_one_at_a_time(const Tensor& out, int64_t dim, const Tensor& index, const Tensor& source) {
  at::DimVector strides(out.strides());
  const int64_t step = std::exchange(strides[dim], 0);
  const int64_t slots = out.size(dim);
  auto iterator = at::TensorIteratorConfig()
                      .check_all_same_dtype(false)
                      .set_check_mem_overlap(false)
                      .resize_outputs(false)
                      .enforce_linear_iteration()
                      .add_owned_output(out.as_strided(index.sizes(), strides))
                      .add_owned_const_input(index.to(at::kLong))
                      .add_owned_const_input(source.as_strided(index.sizes(), source.strides()))
                      .build();
  const auto add_plane = [&](char** data, const int64_t* bytes, int64_t count, int64_t rows) {
    const auto operand = [&]<typename Pointer>(Pointer first, int position) {
      const int64_t size = iterator.element_size(position);
      return kernels::ScatterOperand<Pointer>{first, bytes[position] / size,
                                              bytes[3 + position] / size};
    };
    const int64_t* const stray =
        kernels::scatter_add({*format_of(out.scalar_type()), rows, count, slots, step,
                              operand(static_cast<void*>(data[0]), 0),
                              operand(reinterpret_cast<const int64_t*>(data[1]), 1),
                              operand(static_cast<const void*>(data[2]), 2)});
    TORCH_CHECK(stray == nullptr, "index ", *stray, " is out of bounds for dimension ", dim,
                " with size ", slots);
  };
  iterator.serial_for_each(add_plane, {0, iterator.numel()});
}

// Only scatter_reduce has the last two arguments.
std::optional<Tensor> scatter_sum(const Call& call, const Tensor& self, int64_t dim,
                                  const Tensor& index, const Tensor& source,
                                  std::optional<std::string_view> reduce,
                                  std::optional<bool> includes_self) {
  const Tensor out = call.destination();
  if (!adds_atomically(self, index) || out.dtype() != self.dtype() || self.numel() == 0 ||
      reduce.value_or("sum") != "sum") {
    return kLeaveToAten;
  }
  dim = at::maybe_wrap_dim(dim, self.dim());
  at::meta::scatter_add(self, dim, index, source);  // For its checks.
  at::native::resize_output(out, self.sizes());
  at::assert_no_internal_overlap(out);
  at::assert_no_overlap(out, index);
  at::assert_no_overlap(out, source);
  if (!out.is_same(self)) out.copy_(self);
  if (includes_self == false) out.scatter_(dim, index, 0);
  add_one_at_a_time(out, dim, index, source);
  return out;
}

// ATen adds slice by slice, which rounds as CUDA does, unless int64 indices let it scatter instead.
Results index_add_by_slices(const Call& call, const Tensor& self, int64_t /*dim*/,
                            const Tensor& index) {
  constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
  if (!adds_atomically(self, index) || index.dtype() != at::kLong || self.numel() >= kLargest) {
    return kLeaveToAten;
  }
  // What was out of range still is.
  return call.run_cpu_kernel(call.with({{"index", index.clamp(-1, kLargest).to(at::kInt)}}));
}

// CUDA has no atomics for bools and complex numbers but the sum.
bool has_only_atomic_sum(const Tensor& self) {
  return (self.dtype() == at::kBool || self.is_complex()) && self.numel() > 0;
}

void check_scatter_reduction(const Call& call, const Tensor& self) {
  const IValue& reduce = call.find("reduce");
  if (!has_only_atomic_sum(self) || reduce.isNone()) return;
  const bool is_sum = reduce.toStringView() == "sum" || reduce.toStringView() == "add";
  const bool was_accepted = self.is_complex() || call.family() == "scatter";
  const auto check = was_accepted ? check_dtype_as_cuda : check_kernel_dtype;
  check("cuda_scatter_gather_base_kernel_func", self.scalar_type(),
        is_sum || call.tensor("index").numel() == 0);
}

void check_index_reduction(const Tensor& self, int64_t /*dim*/, const Tensor& index) {
  check_dtype_as_cuda("index_reduce", self.scalar_type(),
                      !has_only_atomic_sum(self) || index.numel() == 0);
}

bool reduces_by_product(const Call& call) { return call["reduce"].toStringView() == "prod"; }

bool multiplies_by_source(const Call& call) {
  const IValue& reduce = call.find("reduce");
  return reduce.isString() && reduce.toStringView() == "multiply" && call.tensor("src").defined() &&
         call.tensor("index").numel() > 0;
}

// ATen uses one iterator for all the slices. Its 16-bit product takes a slice that holds one value
// out of that iterator, and then fails on the next.
Results index_product(const Call& call, const Tensor& /*self*/, int64_t dim,
                      const Tensor& /*index*/, const Tensor& source) {
  if (!reduces_by_product(call) || source.dim() < 2) return kLeaveToAten;
  dim = at::maybe_wrap_dim(dim, source.dim());
  for (int64_t other = 0; other < source.dim(); ++other) {
    if (other != dim && source.size(other) > 1 && source.stride(other) != 0) return kLeaveToAten;
  }
  return widen_to_float(call);
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.add(cuda_rule, {"scatter_add.out", "scatter_reduce.two_out"}, scatter_sum);
  table.add(cuda_rule, {"index_add.*"}, index_add_by_slices);
  table.add(structure, {"index_reduce.*"}, index_product);
  table.check(cuda_rule, {"scatter.*", "scatter_reduce.*"}, check_scatter_reduction);
  table.check(cuda_rule, {"index_reduce.*"}, check_index_reduction);
  table.check(cuda_rule, {"scatter_reduce.*"},
              alerts("scatter_reduce_cuda_prod_", reduces_by_product));
  table.check(cuda_rule, {"scatter.*"},
              alerts_as_cuda("scatter_reduce_cuda_kernel", multiplies_by_source));
  table.check(cuda_rule, {"index_reduce.*"}, alerts_as_cuda("index_reduce_cuda"));
  table.check(cuda_rule, {"put_"}, alerts("put_"));
}

}  // namespace torch_ampdev::ops

// A bias's gradient in 16 bits, as the product of a row of ones and the matrix.
#include "kernels/gemm/gemm.h"
#include "ops/direct.h"
#include "ops/reduction_launch.h"

namespace torch_ampdev::ops {
namespace {

bool is_column_sum(const Tensor& self, at::IntArrayRef dims, int64_t most_rows) {
  constexpr int64_t kFewestColumns = 8;
  return is_16_bit_float(self.scalar_type()) && self.dim() == 2 && dims.equals({0}) &&
         is_block(self) && self.is_contiguous() && self.size(0) <= most_rows &&
         self.size(1) >= kFewestColumns;
}

Tensor sum_columns(const Tensor& self, bool keeps_dims) {
  const int64_t columns = self.size(1);
  Tensor sums = new_block_beside(
      self, keeps_dims ? at::DimVector{1, columns} : at::DimVector{columns}, self.scalar_type());
  const kernels::Format format = *format_of(self.scalar_type());
  const uint16_t one = self.dtype() == at::kHalf ? at::Half(1).x : at::BFloat16(1).x;
  kernels::gemm({.m = 1,
                 .n = columns,
                 .k = self.size(0),
                 .input_format = format,
                 .output_format = format,
                 .a = {&one},
                 .b = {self.const_data_ptr(), 0, columns, 1},
                 .out = {sums.mutable_data_ptr(), 0, columns, 1}});
  return sums;
}

std::optional<Tensor> sum_alias(const Tensor& self, const IValue& dims, bool keeps_dims,
                                const IValue& dtype) {
  // The sums run down the rows one by one, so a very long one would lose more than ATen's tree.
  constexpr int64_t kMostRows = 1 << 14;
  if (!dtype.isNone() || dims.isNone() || !is_column_sum(self, dims.toDimVector(), kMostRows))
    return kLeaveToAten;
  return sum_columns(self, keeps_dims);
}

Tensor sum_directly(const Tensor& self, at::OptionalIntArrayRef dims, bool keeps_dims,
                    std::optional<at::ScalarType> dtype) {
  using Op = at::_ops::sum_dim_IntList;
  // For more rows, a GPU may take a workspace.
  if (dtype || !dims || !is_column_sum(self, *dims, kMostForAThread) ||
      !bridge::may_skip_launch()) {
    return across_the_bridge<Op>()(self, dims, keeps_dims, dtype);
  }
  Tensor sums = sum_columns(self, keeps_dims);
  note_write<Op>(sums);
  return sums;
}

}  // namespace

AMPDEV_DEVICE_OPS(table) { table.add(speed, {"sum.dim_IntList"}, TORCH_FN(sum_directly)); }

AMPDEV_HOST_KERNELS(table) { table.add(speed, {"sum.dim_IntList"}, sum_alias); }

}  // namespace torch_ampdev::ops

// For device ops that work on the device's memory themselves, while bridge::may_skip_launch().
// On a small tensor that takes less time than making its alias. Each gives the very bits of the
// op's way across the bridge, which takes all other calls, bad ones included.
#pragma once

#include "bridge/unboxed.h"
#include "ops/prelude.h"
#include "runtime/recent_writes.h"
#include "runtime/sharing.h"

namespace torch_ampdev::ops {

// For an op that ATen makes of others, which the profiler shows on a GPU.
bool may_skip_inner_ops();

inline bool is_real_one(const Scalar& number) {
  return (number.isIntegral(/*includeBool=*/false) || number.isFloatingPoint()) && number.equal(1);
}

// Whether the values fill one block of the device's or the CPU's memory, in any order.
bool is_block(const Tensor& tensor);

// Whether two blocks hold their values in the same order.
bool are_laid_out_alike(const Tensor& a, const Tensor& b);

// Empty blocks on the device: a contiguous one, and one that is laid out like another.
Tensor new_block(at::IntArrayRef sizes, const at::TensorOptions& options);
Tensor new_block_like(const Tensor& block, at::ScalarType type);

// For a kernel that serves both ways: a contiguous block where `tensor` is, on the device or the
// CPU.
Tensor new_block_beside(const Tensor& tensor, at::IntArrayRef sizes, at::ScalarType type);

template <typename Op>
const bridge::UnboxedOp<typename Op::schema>& across_the_bridge() {
  static const auto* const op = new bridge::UnboxedOp<typename Op::schema>(
      c10::Dispatcher::singleton().findSchemaOrThrow(Op::name, Op::overload_name));
  return *op;
}

// The same for an op that is called boxed.
std::shared_ptr<const bridge::BridgedOp> bridged_op(const std::string& name);

template <typename Op>
void note_write(const Tensor& written) {
  static const auto* const name = new c10::OperatorName(Op::name, Op::overload_name);
  runtime::recent_writes.add(written, *name);
}

}  // namespace torch_ampdev::ops

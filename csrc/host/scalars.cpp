// Arithmetic with a scalar. CUDA keeps a Python or CPU scalar in fp32, where the CPU may round it
// to 16 bits. It rounds a scalar that lives on the device, where the CPU may keep it in fp32.
#include <ATen/ATen.h>
#include <ATen/ScalarOps.h>
#include <ATen/TensorIterator.h>

#include "bridge/host_kernels.h"
#include "host/formats.h"
#include "host/pointwise.h"
#include "host/widen.h"

namespace torch_ampdev::host {
namespace {

// The dtype that the first two arguments promote to, if it has 16 bits.
std::optional<at::ScalarType> narrow_result_type(const bridge::Stack& stack) {
  const at::Tensor& a = stack[0].toTensor();
  const at::Tensor& b = stack[1].toTensor();
  if (!is_16_bit_float(a.scalar_type()) && !is_16_bit_float(b.scalar_type())) return std::nullopt;
  const at::ScalarType type = at::native::result_type(a, b);
  return is_16_bit_float(type) ? std::optional(type) : std::nullopt;
}

template <int kSign, bool kIsReversed = false>
void add_in_float(const bridge::Call& call, bridge::Stack& stack) {
  if (!narrow_result_type(stack)) return call.run_cpu_kernel(stack);
  const at::Scalar alpha = stack[2].toScalar();
  const at::Tensor& a = stack[kIsReversed].toTensor();
  const at::Tensor& b = stack[!kIsReversed].toTensor();
  const bool is_refused = alpha.isComplex() || alpha.isBoolean() ||
                          (kSign < 0 && (a.dtype() == at::kBool || b.dtype() == at::kBool));
  if (is_refused || (call.on_cpu.none() && alpha.equal(1))) return call.run_cpu_kernel(stack);

  std::array<std::optional<float>, 3> scalars;
  if (call.on_cpu[kIsReversed]) scalars[0] = static_cast<float>(a.item().toDouble());
  if (call.on_cpu[!kIsReversed]) scalars[1] = static_cast<float>(b.item().toDouble());
  const at::Tensor out = destination(call, stack);
  auto iterator = at::TensorIterator::borrowing_binary_op(out, a, b);
  apply_formula(kernels::Formula::scaled_sum, iterator.common_dtype(), iterator,
                {{kSign * alpha.toFloat()}, scalars});
  iterator.cast_outputs();
  stack = {out.defined() ? out : iterator.output()};
}

// The CPU's products and quotients read a second operand of one element in fp32, wherever it lives.
void round_device_scalar(const bridge::Call& call, bridge::Stack& stack) {
  const at::Tensor& other = stack[1].toTensor();
  if (!call.on_cpu[1] && other.numel() == 1) {
    if (const auto type = narrow_result_type(stack)) stack[1] = other.to(*type);
  }
  call.run_cpu_kernel(stack);
}

void multiply_by_scalar(const bridge::Call& call, bridge::Stack& stack) {
  if (!call.on_cpu[0] || !narrow_result_type(stack)) return round_device_scalar(call, stack);
  std::swap(stack[0], stack[1]);
  call.run_cpu_kernel(stack);
}

// CUDA's remainder and quotient are in fp32, where the CPU rounds each to 16 bits.
void divide_and_floor(const bridge::Call& call, bridge::Stack& stack) {
  const at::Tensor &a = stack[0].toTensor(), &b = stack[1].toTensor();
  const bool are_alike = a.dim() > 0 && b.dim() > 0 && a.dtype() == b.dtype();
  are_alike ? widen_to_float(call, stack) : round_device_scalar(call, stack);
}

// In every floating dtype, CUDA divides by a CPU scalar by multiplying by its reciprocal.
void divide_by_scalar(const bridge::Call& call, bridge::Stack& stack) {
  const at::Tensor& self = stack[0].toTensor();
  const at::Tensor& divisor = stack[1].toTensor();
  const bool is_rounded = stack.size() > 2 && stack[2].isString();
  if (is_rounded && stack[2].toStringView() == "floor") return divide_and_floor(call, stack);
  if (!call.on_cpu[1] || is_rounded || self.is_complex() || divisor.is_complex()) {
    return round_device_scalar(call, stack);
  }
  const at::Tensor reciprocal = at::native::wrapped_scalar_tensor(1 / divisor.item().toDouble());
  const at::ScalarType promoted = at::native::result_type(self, divisor);
  if (at::isFloatingType(promoted) && promoted != at::native::result_type(self, reciprocal)) {
    return call.run_cpu_kernel(stack);
  }
  at::Tensor out = destination(call, stack);
  stack = {out.defined() ? at::mul_out(out, self, reciprocal) : at::mul(self, reciprocal)};
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.add(add_in_float<1>, {"add.*"});
  table.add(add_in_float<-1>, {"sub.*"});
  table.add(add_in_float<-1, true>, {"rsub.Tensor"});
  table.add(multiply_by_scalar, {"mul.*"});
  table.add(divide_by_scalar, {"div.*"});
  table.add(divide_and_floor, {"floor_divide.*"});
}

}  // namespace torch_ampdev::host

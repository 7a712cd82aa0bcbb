// Ops whose 16-bit CPU kernels convert one value at a time, or multiply matrices slowly inside.
// benchmarks/op_sweep.py finds them.
#include <ATen/ATen.h>

#include <span>

#include "bridge/host_kernels.h"
#include "host/copy.h"
#include "host/formats.h"
#include "host/pointwise.h"
#include "host/widen.h"

namespace torch_ampdev::host {
namespace {

// CUDA multiplies too, and rounds each product.
void power_by_products(const bridge::Call& call, bridge::Stack& stack) {
  const at::Tensor base = stack[0].toTensor();
  const at::Scalar exponent = stack[1].toScalar();
  at::Tensor out = stack[2].toTensor();
  if (!is_16_bit_float(base.scalar_type()) || out.dtype() != base.dtype() || exponent.isComplex() ||
      !(exponent.equal(2) || exponent.equal(3))) {
    return call.run_cpu_kernel(stack);
  }
  stack = {at::mul_out(out, exponent.equal(2) ? base : base * base, base)};
}

// ATen compares whole vectors only if the channels are last, which repays both copies.
void max_pool_across_channels(const bridge::Call& call, bridge::Stack& stack) {
  constexpr int64_t kMinChannels = 16;
  const at::Tensor input = stack[0].toTensor();
  const bool is_reordered = is_16_bit_float(input.scalar_type()) && input.dim() == 4 &&
                            input.size(1) >= kMinChannels && input.size(2) > 1 &&
                            input.suggest_memory_format() == at::MemoryFormat::Contiguous;
  if (is_reordered) stack[0] = contiguous(input, at::MemoryFormat::ChannelsLast);
  call.run_cpu_kernel(stack);
  if (!is_reordered) return;
  for (c10::IValue& result : stack) result = result.toTensor().clone(at::MemoryFormat::Contiguous);
}

// ATen's 16-bit kernels for these use whole vectors if the channels are last.
void widen_unless_channels_last(const bridge::Call& call, bridge::Stack& stack) {
  const bool is_last = stack[0].toTensor().suggest_memory_format() != at::MemoryFormat::Contiguous;
  is_last ? call.run_cpu_kernel(stack) : widen_to_float(call, stack);
}

void widen_only_fp16(const bridge::Call& call, bridge::Stack& stack) {
  stack[0].toTensor().dtype() == at::kHalf ? widen_to_float(call, stack)
                                           : call.run_cpu_kernel(stack);
}

// ATen converts value by value unless each sum has many terms.
void widen_short_sums(const bridge::Call& call, bridge::Stack& stack) {
  constexpr int64_t kFewTerms = 8, kFewValues = 1024;
  const at::Tensor& self = stack[0].toTensor();
  if (!is_16_bit_float(self.scalar_type()) || self.numel() < kFewValues || stack[1].isNone() ||
      !stack[3].isNone()) {
    return call.run_cpu_kernel(stack);
  }
  const at::DimVector dims = stack[1].toDimVector();
  int64_t terms = dims.empty() ? self.numel() : 1;
  for (const int64_t dim : dims) terms *= self.size(dim);
  terms <= kFewTerms ? widen_to_float(call, stack) : call.run_cpu_kernel(stack);
}

// For ops that ask only whether a value is zero. ATen must see inputs that it would promote, or
// that share memory with the output.
void on_truth_values(const bridge::Call& call, bridge::Stack& stack) {
  const at::Tensor out = destination(call, stack);
  const at::ScalarType type = stack[0].toTensor().scalar_type();
  const auto inputs =
      std::span(stack).first(call.op.schema().argumentIndexWithName("other") ? 2 : 1);
  const bool suits =
      is_16_bit_float(type) && std::ranges::all_of(inputs, [&](const c10::IValue& input) {
        return input.toTensor().dtype() == type &&
               !(out.defined() && out.is_alias_of(input.toTensor()));
      });
  if (suits) {
    for (c10::IValue& input : inputs) input = cast_to(input.toTensor(), at::kBool);
  }
  call.run_cpu_kernel(stack);
}

// ATen reverses whole vectors of int16.
void flip_as_integers(const bridge::Call& call, bridge::Stack& stack) {
  const at::ScalarType type = stack[0].toTensor().scalar_type();
  if (!is_16_bit_float(type)) return call.run_cpu_kernel(stack);
  const at::Tensor integers = stack[0].toTensor().view(at::kShort).flip(stack[1].toDimVector());
  stack = {integers.view(type)};
}

// As CUDA does, this counts from both ends and rounds the count, the product and the sum.
void linspace_by_halves(const bridge::Call& call, bridge::Stack& stack) {
  constexpr int64_t kFewSteps = 1024;
  const at::Tensor out = stack[3].toTensor();
  const int64_t steps = stack[2].toInt();
  if (!is_16_bit_float(out.scalar_type()) || steps < kFewSteps || !out.is_contiguous() ||
      !fits_16_bits(stack[0].toScalar()) || !fits_16_bits(stack[1].toScalar())) {
    return call.run_cpu_kernel(stack);
  }
  const auto narrow = [&](const at::Scalar& number) {
    return at::full({1}, number, out.options());
  };
  const at::Tensor start = narrow(stack[0].toScalar()), end = narrow(stack[1].toScalar());
  const at::Tensor counts = cast_to(at::arange(steps - steps / 2, at::kFloat), out.scalar_type());
  const at::Tensor step = (end - start) / at::full({1}, steps - 1, at::kFloat).to(out.options());
  const at::Tensor distances = counts * step;
  if (out.numel() != steps) out.resize_({steps});
  std::vector<at::Tensor> halves = out.view(-1).tensor_split(at::IntArrayRef{steps / 2});
  at::add_out(halves[0], start, distances.slice(0, 0, steps / 2));
  at::sub_out(halves[1], end, distances.view(at::kShort).flip(0).view(out.scalar_type()));
  stack = {out};
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.add(widen_to_float,
            {"_adaptive_avg_pool3d", "_adaptive_avg_pool3d_backward", "arange.start_out",
             "argmax.out", "argmin.out", "binary_cross_entropy", "col2im", "_cummax_helper",
             "_cummin_helper", "erfc.out", "erfinv.out", "huber_loss", "linalg_matrix_exp", "logit",
             "round.decimals_out", "std.correction", "unique_consecutive", "var.correction"});
  table.add(widen_only_fp16,
            {"adaptive_max_pool3d.out", "fractional_max_pool2d.output", "median",
             "median.dim_values", "nanmedian", "nanmedian.dim_values", "native_group_norm",
             "native_group_norm_backward", "special_i1e.out"});
  table.add(widen_unless_channels_last, {"_adaptive_avg_pool2d", "_adaptive_avg_pool2d_backward"});
  table.add(widen_short_sums, {"sum.dim_IntList", "sum.IntList_out"});
  table.add(on_truth_values, {"all.*", "any.*", "count_nonzero.dim_IntList", "logical_and.out",
                              "logical_not.out", "logical_or.out", "logical_xor.out"});
  table.add(flip_as_integers, {"flip"});
  table.add(linspace_by_halves, {"linspace.out"});
  table.add(power_by_products, {"pow.Tensor_Scalar_out"});
  table.add(max_pool_across_channels, {"max_pool2d_with_indices"});
}

}  // namespace torch_ampdev::host

// Layer, group and RMS norm. CUDA wants the parameters in the input's dtype, and saves the
// statistics of layer and RMS norm in fp32.
#include <ATen/OpMathType.h>

#include <cfloat>
#include <span>

#include "kernels/elementwise/cast.h"
#include "kernels/elementwise/row_norm.h"
#include "ops/copy.h"
#include "ops/direct.h"
#include "ops/dtypes.h"
#include "ops/layouts.h"
#include "ops/norm/short_rows.h"
#include "ops/operands.h"
#include "ops/widen.h"

namespace torch_ampdev::ops {
namespace {

void check_parameter_types(const Call& call, const Tensor& input) {
  const at::ScalarType type = input.scalar_type();
  // Code that all devices share refuses the other mixtures first.
  if (call.family() == "native_group_norm" && !is_16_bit_float(type)) return;
  for (const std::string_view name : {"weight", "bias"}) {
    bridge::for_each_tensor(call[name], [&](const Tensor& parameter) {
      TORCH_CHECK(parameter.scalar_type() == type, "expected scalar type ", type, " but found ",
                  parameter.scalar_type());
    });
  }
}

// A norm over the last dimensions. ATen's 16-bit kernels cancel badly on a row that barely varies,
// and sum the parameters' gradients in 16 bits. The tensors are aliases, unless may_run_directly().
class RowNormCall {
 public:
  RowNormCall(const Tensor& input, at::IntArrayRef shape, const Tensor& weight,
              const Tensor& bias = {})
      : input_(input), shape_(shape), weight_(weight), bias_(bias) {}

  // False for bad arguments too, which are left to ATen for its messages.
  bool suits_our_kernel() const {
    const auto fits = [&](const Tensor& parameter) {
      return !parameter.defined() || is_like_input(parameter, shape_);
    };
    const at::ScalarType type = input_.scalar_type();
    const bool is_faster = type == at::kFloat && bridge::are_speed_kernels_on();
    return (is_16_bit_float(type) || is_faster || (has_short_rows() && format_of(type))) &&
           input_.numel() > 0 && !shape_.empty() && input_.dim() >= std::ssize(shape_) &&
           input_.sizes().slice(input_.dim() - shape_.size()) == shape_ && fits(weight_) &&
           fits(bias_);
  }

  bool suits_our_backward(const Tensor& upstream, std::initializer_list<Tensor> statistics) const {
    return suits_our_kernel() && is_like_input(upstream, input_.sizes()) &&
           std::ranges::all_of(statistics, [&](const Tensor& saved) {
             return saved.dtype() == wide_type() && saved.is_contiguous() &&
                    saved.numel() == rows();
           });
  }

  // On contiguous blocks the kernel calls no op, and a GPU's takes no workspace.
  bool may_run_directly(std::initializer_list<const Tensor*> others = {}) const {
    const auto suits = [&](const Tensor* tensor) {
      return !tensor->defined() ||
             (is_block(*tensor) && tensor->is_contiguous() && tensor->device() == input_.device());
    };
    return bridge::may_skip_launch() && !input_.is_cpu() && !has_short_rows() && suits(&input_) &&
           suits(&weight_) && suits(&bias_) && std::ranges::all_of(others, suits);
  }

  // The output, the means and the inverse deviations. RMS norm is not centered, and has no means.
  std::array<Tensor, 3> forward(double epsilon, bool is_centered) {
    Tensor output = has_short_rows() ? Tensor() : new_like_input(input_.sizes());
    const Tensor means = is_centered ? new_statistics() : Tensor(),
                 inverse_deviations = new_statistics();
    if (has_short_rows()) {
      const ShortRows short_rows{wide_values(input_), width(), means, inverse_deviations};
      short_rows.fill_statistics(epsilon);
      output = narrowed(short_rows.normalized(wide_values(weight_), wide_values(bias_)));
    } else {
      kernels::normalize_rows(
          problem(means, inverse_deviations),
          {static_cast<float>(epsilon), values_(bias_), output.mutable_data_ptr()});
    }
    return {std::move(output), means, inverse_deviations};
  }

  // The gradients of the input, the weight and the bias.
  std::array<Tensor, 3> backward(const Tensor& upstream, const Tensor& means,
                                 const Tensor& inverse_deviations, std::array<bool, 3> wanted) {
    wanted[1] &= weight_.defined();
    wanted[2] &= bias_.defined();
    std::array<Tensor, 3> gradients;
    if (has_short_rows()) {
      const ShortRows short_rows{wide_values(input_), width(), means, inverse_deviations};
      const Tensor given = wide_values(upstream);
      const Tensor weight = weight_.defined() ? wide_values(weight_) : given.new_ones({width()});
      const auto sum_rows = [&](const Tensor& x) {
        return narrowed(x.view({-1, width()}).sum(0).view(shape_));
      };
      if (wanted[0]) gradients[0] = narrowed(short_rows.input_gradient(given, weight));
      if (wanted[1]) gradients[1] = sum_rows(given * short_rows.normalized());
      if (wanted[2]) gradients[2] = sum_rows(given);
      return gradients;
    }
    if (wanted[0]) gradients[0] = new_like_input(input_.sizes());
    std::vector<float> sums(wanted[1] || wanted[2] ? 2 * width() : 0);
    kernels::normalize_rows_backward(
        problem(means, inverse_deviations),
        {values_(upstream), wanted[0] ? gradients[0].mutable_data_ptr() : nullptr,
         sums.empty() ? nullptr : sums.data()});
    for (const int index : {1, 2}) {
      if (!wanted[index]) continue;
      gradients[index] = new_like_input(shape_);
      kernels::cast(&sums[(index - 1) * width()], kernels::Format::fp32,
                    gradients[index].mutable_data_ptr(), *format_of(input_.scalar_type()), width());
    }
    return gradients;
  }

 private:
  static float* floats_of(const Tensor& tensor) {
    return tensor.defined() ? const_cast<float*>(tensor.const_data_ptr<float>()) : nullptr;
  }

  bool is_like_input(const Tensor& tensor, at::IntArrayRef sizes) const {
    return tensor.dtype() == input_.dtype() && tensor.sizes() == sizes;
  }
  int64_t width() const { return c10::multiply_integers(shape_); }
  int64_t rows() const { return input_.numel() / width(); }
  bool has_short_rows() const { return width() <= kLongestShortRow; }
  at::ScalarType wide_type() const { return at::toOpMathType(input_.scalar_type()); }
  static Tensor wide_values(const Tensor& tensor) {
    return tensor.defined() ? widened(tensor).contiguous() : tensor;
  }
  Tensor narrowed(const Tensor& wide) const { return cast_to(wide, input_.scalar_type()); }

  Tensor new_like_input(at::IntArrayRef sizes) const {
    return new_block_beside(input_, sizes, input_.scalar_type());
  }
  Tensor new_statistics() const {
    at::DimVector sizes(input_.sizes());
    std::fill(sizes.end() - shape_.size(), sizes.end(), 1);
    return new_block_beside(input_, sizes, wide_type());
  }

  kernels::RowNorm problem(const Tensor& means, const Tensor& inverse_deviations) {
    return {*format_of(input_.scalar_type()),
            rows(),
            width(),
            values_(input_),
            values_(weight_),
            floats_of(means),
            floats_of(inverse_deviations)};
  }

  Tensor input_;
  at::IntArrayRef shape_;
  Tensor weight_;
  Tensor bias_;
  ContiguousValues values_;
};

// The results after the first `rounded` are statistics, and stay in fp32.
Stack layer_norm_in_float(const Call& call, at::ScalarType type, size_t rounded) {
  static const ArgumentNames kStatistics = {"mean", "rstd"};
  Stack stack = with_contiguous(call, kStatistics);
  for (IValue& value : stack) value = bridge::replace_tensors(value, widened);
  Stack results = call.run_cpu_kernel(std::move(stack));
  for (IValue& result : std::span(results).first(rounded)) {
    if (result.toTensor().defined()) result = cast_to(result.toTensor(), type);
  }
  return results;
}

Stack layer_norm_forward(const Call& call, const Tensor& input, at::IntArrayRef shape,
                         const Tensor& weight, const Tensor& bias, double eps) {
  if (Results empty = run_if_empty(call, is_not_floating)) return *empty;
  RowNormCall norm(input, shape, weight, bias);
  if (!norm.suits_our_kernel()) return layer_norm_in_float(call, input.scalar_type(), 1);
  const auto results = norm.forward(eps, /*is_centered=*/true);
  return Stack(results.begin(), results.end());
}

Stack layer_norm_backward(const Call& call, const Tensor& upstream, const Tensor& input,
                          at::IntArrayRef shape, const Tensor& means,
                          const Tensor& inverse_deviations, const Tensor& weight,
                          const Tensor& bias, std::array<bool, 3> wanted) {
  RowNormCall norm(input, shape, weight, bias);
  if (!norm.suits_our_backward(upstream, {means, inverse_deviations})) {
    return layer_norm_in_float(call, upstream.scalar_type(), 3);
  }
  const auto gradients = norm.backward(upstream, means, inverse_deviations, wanted);
  return Stack(gradients.begin(), gradients.end());
}

using ThreeTensors = std::tuple<Tensor, Tensor, Tensor>;

template <typename Op>
ThreeTensors with_writes_noted(std::array<Tensor, 3> results) {
  for (const Tensor& result : results) {
    if (result.defined()) note_write<Op>(result);
  }
  return std::tuple_cat(std::move(results));
}

ThreeTensors layer_norm_directly(const Tensor& input, c10::SymIntArrayRef shape,
                                 const std::optional<Tensor>& weight,
                                 const std::optional<Tensor>& bias, double eps) {
  using Op = at::_ops::native_layer_norm;
  RowNormCall norm(input, C10_AS_INTARRAYREF_SLOW(shape), weight.value_or(Tensor()),
                   bias.value_or(Tensor()));
  if (!norm.suits_our_kernel() || !norm.may_run_directly()) {
    return across_the_bridge<Op>()(input, shape, weight, bias, eps);
  }
  return with_writes_noted<Op>(norm.forward(eps, /*is_centered=*/true));
}

ThreeTensors layer_norm_backward_directly(const Tensor& upstream, const Tensor& input,
                                          c10::SymIntArrayRef shape, const Tensor& means,
                                          const Tensor& inverse_deviations,
                                          const std::optional<Tensor>& weight,
                                          const std::optional<Tensor>& bias,
                                          std::array<bool, 3> wanted) {
  using Op = at::_ops::native_layer_norm_backward;
  RowNormCall norm(input, C10_AS_INTARRAYREF_SLOW(shape), weight.value_or(Tensor()),
                   bias.value_or(Tensor()));
  if (!norm.suits_our_backward(upstream, {means, inverse_deviations}) ||
      !norm.may_run_directly({&upstream, &means, &inverse_deviations})) {
    return across_the_bridge<Op>()(upstream, input, shape, means, inverse_deviations, weight, bias,
                                   wanted);
  }
  return with_writes_noted<Op>(norm.backward(upstream, means, inverse_deviations, wanted));
}

// ATen's kernel walks the gradient in the input's order, and ignores the other strides.
Stack group_norm_backward(const Call& call, const Tensor& upstream, const Tensor& input) {
  Stack stack = with_contiguous(call, {"mean", "rstd", "weight"});
  const auto format =
      runtime::is_cuda_mode() ? at::MemoryFormat::Contiguous : input.suggest_memory_format();
  stack[0] = contiguous(upstream, format);
  stack[1] = contiguous(input, format);
  return call.run_cpu_kernel(std::move(stack));
}

// With a kernel of its own, autograd saves the input and rstd, as on CUDA, and no fp32 copies.
std::tuple<Tensor, Tensor> rms_norm_forward(const Tensor& input, at::IntArrayRef shape,
                                            const Tensor& weight, std::optional<double> eps) {
  if (input.numel() == 0 && is_integer(input.scalar_type())) {
    const auto [output, statistics] = rms_norm_forward(input.to(at::kFloat), shape, {}, eps);
    return {output.to(input.dtype()), statistics};
  }
  RowNormCall norm(input, shape, weight);
  if (!norm.suits_our_kernel())
    return at::_fused_rms_norm(input, shape,
                               weight.defined() ? std::optional(weight) : std::nullopt, eps);
  const double usual_eps = input.dtype() == at::kDouble ? DBL_EPSILON : FLT_EPSILON;
  const auto results = norm.forward(eps.value_or(usual_eps), /*is_centered=*/false);
  return {results[0], results[2]};
}

std::tuple<Tensor, Tensor> rms_norm_backward(const Tensor& gradient, const Tensor& input,
                                             at::IntArrayRef shape, const Tensor& rstd,
                                             const Tensor& weight, std::array<bool, 2> wanted) {
  if (RowNormCall norm(input, shape, weight); norm.suits_our_backward(gradient, {rstd})) {
    const auto gradients = norm.backward(gradient, {}, rstd, {wanted[0], wanted[1], false});
    return {gradients[0], gradients[1]};
  }
  const int64_t columns = c10::multiply_integers(shape);
  const int64_t rows = rstd.numel();
  const Tensor inverse = rstd.reshape({rows, 1});
  const Tensor normalized = widened(input).reshape({rows, columns}) * inverse;
  Tensor upstream = widened(gradient).reshape({rows, columns});
  Tensor input_gradient, weight_gradient;
  if (weight.defined()) {
    if (wanted[1]) {
      weight_gradient = cast_to((upstream * normalized).sum(0), weight.scalar_type()).view(shape);
    }
    upstream = upstream * widened(weight).reshape(columns);
  }
  if (wanted[0]) {
    const Tensor along = (upstream * normalized).mean(1, /*keepdim=*/true);
    input_gradient =
        cast_to(upstream.addcmul(normalized, along, -1).mul_(inverse), input.scalar_type())
            .reshape(input.sizes());
  }
  return {input_gradient, weight_gradient};
}

}  // namespace

AMPDEV_DEVICE_OPS(table) {
  table.add(speed, {"native_layer_norm"}, TORCH_FN(layer_norm_directly));
  table.add(speed, {"native_layer_norm_backward"}, TORCH_FN(layer_norm_backward_directly));
}

AMPDEV_HOST_KERNELS(table) {
  table.check(cuda_rule, {"native_layer_norm", "native_group_norm"}, check_parameter_types);
  table.add(cuda_rule, {"native_layer_norm"}, layer_norm_forward);
  table.add(cuda_rule, {"native_layer_norm_backward"}, layer_norm_backward);
  table.add(cuda_rule, {"native_group_norm"},
            with_cuda_strides(row_major, 0, on_contiguous({"weight", "bias"})));
  table.add(structure, {"native_group_norm_backward"}, group_norm_backward);
  table.add(cuda_only, {"_fused_rms_norm"}, rms_norm_forward);
  table.add(cuda_only, {"_fused_rms_norm_backward"}, rms_norm_backward);
  table.keep_small_calls_on_one_thread({"native_layer_norm", "native_layer_norm_backward",
                                        "native_group_norm", "native_group_norm_backward"});
}

}  // namespace torch_ampdev::ops

// Elementwise ops that are so cheap in fp32 that widening whole tensors would double their time.
// Small tensors, mixed dtypes and bad arguments are left to ATen.
#include "host/pointwise.h"

#include <ATen/ATen.h>

#include "bridge/host_kernels.h"
#include "host/formats.h"
#include "host/rows.h"

namespace torch_ampdev::host {

void apply_formula(kernels::Formula formula, at::ScalarType type, at::TensorIterator& iterator,
                   const FormulaArguments& arguments) {
  const int64_t out_size = iterator.element_size(0), size = at::elementSize(type);
  const auto apply_to_row = [&](const auto& start, const int64_t* bytes, int64_t count) {
    kernels::PointwiseRow row = {formula,  *format_of(type),   count, {}, arguments.constants,
                                 start(0), bytes[0] / out_size};
    for (int input = 0; input < std::ssize(row.inputs); ++input) {
      if (const std::optional<float> scalar = arguments.scalars[input]) {
        row.inputs[input].scalar = *scalar;
      } else if (input + 1 < iterator.ntensors()) {
        row.inputs[input] = {start(input + 1), bytes[input + 1] / size};
      }
    }
    kernels::apply(row);
  };
  iterator.for_each(by_rows(iterator, apply_to_row));
}

at::Tensor destination(const bridge::Call& call, const bridge::Stack& stack) {
  const auto& arguments = call.op.schema().arguments();
  if (arguments.back().is_out()) return stack.back().toTensor();
  return arguments.front().alias_info() ? stack.front().toTensor() : at::Tensor();
}

bool fits_16_bits(const at::Scalar& number) {
  return !number.isComplex() && !number.isBoolean() &&
         std::abs(number.toDouble()) <= std::numeric_limits<at::Half>::max();
}

namespace {

using kernels::Formula;

// One call of an elementwise op, if it suits the kernels.
class PointwiseCall {
 public:
  using Inputs = c10::SmallVector<at::Tensor, 3>;

  PointwiseCall(const bridge::Call& call, bridge::Stack& stack) : call_(call), stack_(stack) {}

  float rounded(double value) const {
    const auto wide = static_cast<float>(value);
    return type() == at::kHalf ? static_cast<float>(at::Half(wide)) : at::BFloat16(wide) + 0.F;
  }

  void run(Formula formula, const Inputs& inputs, const FormulaArguments& arguments = {},
           std::optional<at::ScalarType> result_type = std::nullopt) {
    const auto has_type = [&](const at::Tensor& tensor) { return tensor.dtype() == type(); };
    if (!std::ranges::all_of(inputs, has_type) ||
        (out_.defined() && out_.dtype() != result_type.value_or(type()))) {
      return call_.run_cpu_kernel(stack_);
    }
    at::TensorIteratorConfig config;
    config.check_all_same_dtype(false).declare_static_dtype_and_device(result_type.value_or(type()),
                                                                       at::kCPU);
    config.add_output(out_);
    for (const at::Tensor& input : inputs) config.add_const_input(input);
    at::TensorIterator iterator = config.build();
    apply_formula(formula, type(), iterator, arguments);
    stack_ = {iterator.output()};
  }

  const at::Tensor& tensor(size_t position) const { return stack_[position].toTensor(); }
  const c10::IValue& operator[](size_t position) const { return stack_[position]; }
  void make_result_contiguous(const at::Tensor& like) {
    if (!out_.defined()) out_ = like.new_empty(like.sizes());
  }
  void leave_to_aten() { call_.run_cpu_kernel(stack_); }

 private:
  at::ScalarType type() const { return tensor(0).scalar_type(); }

  const bridge::Call& call_;
  bridge::Stack& stack_;
  at::Tensor out_ = destination(call_, stack_);
};

bridge::HostKernel pointwise(const std::function<void(PointwiseCall)>& compute) {
  return [compute](const bridge::Call& call, bridge::Stack& stack) {
    constexpr int64_t kFewValues = 64;
    bool is_large = false;
    for (const c10::IValue& value : stack) {
      is_large |= value.isTensor() && value.toTensor().numel() > kFewValues;
    }
    const bool suits = is_large && is_16_bit_float(stack[0].toTensor().scalar_type());
    suits ? compute({call, stack}) : call.run_cpu_kernel(stack);
  };
}

bridge::HostKernel unary(Formula formula) {
  return pointwise([=](PointwiseCall op) { op.run(formula, {op.tensor(0)}); });
}

void step_towards(PointwiseCall op) { op.run(Formula::next_after, {op.tensor(0), op.tensor(1)}); }

void compare_with_number(PointwiseCall op, Formula formula, double number) {
  op.run(formula, {op.tensor(0)}, {.scalars = {std::nullopt, op.rounded(number)}}, at::kBool);
}

bridge::HostKernel comparison(Formula formula) {
  return pointwise([=](PointwiseCall op) {
    if (op[1].isTensor()) return op.run(formula, {op.tensor(0), op.tensor(1)}, {}, at::kBool);
    const at::Scalar number = op[1].toScalar();
    number.isComplex() ? op.leave_to_aten() : compare_with_number(op, formula, number.toDouble());
  });
}

bridge::HostKernel equality_with(double number) {
  return pointwise([=](PointwiseCall op) { compare_with_number(op, Formula::equal, number); });
}

// The arguments are self, vec1, vec2, beta and alpha.
void add_outer_product(PointwiseCall op) {
  const at::Tensor &self = op.tensor(0), &column = op.tensor(1), &row = op.tensor(2);
  const at::Scalar beta = op[3].toScalar(), alpha = op[4].toScalar();
  if (column.dim() != 1 || row.dim() != 1 || !fits_16_bits(beta) || !fits_16_bits(alpha) ||
      !at::is_expandable_to(self.sizes(), {column.size(0), row.size(0)})) {
    return op.leave_to_aten();
  }
  const std::array constants = {op.rounded(beta.toDouble()), op.rounded(alpha.toDouble())};
  op.run(constants[0] == 0 ? Formula::outer_product : Formula::outer_product_sum,
         {self, column.unsqueeze(1), row}, {constants});
}

// The arguments are the upstream gradient, the input, the target, the reduction, and Huber's delta.
void loss_gradient(PointwiseCall op, Formula formula) {
  const bool is_huber = formula == Formula::huber_gradient;
  const double count = op[3].toInt() == at::Reduction::Mean ? op.tensor(1).numel() : 1;
  const double delta = is_huber ? op[4].toDouble() : 0;
  if (count == 0 || !fits_16_bits(delta)) return op.leave_to_aten();
  op.make_result_contiguous(op.tensor(1));
  op.run(formula, {op.tensor(1), op.tensor(2), op.tensor(0)},
         {{op.rounded((is_huber ? 1 : 2) / count), op.rounded(delta)}});
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  table.add(unary(Formula::fraction), {"frac.*"});
  table.add(unary(Formula::sign), {"sign.*", "sgn.*"});
  table.add(pointwise(step_towards), {"nextafter.*"});
  table.add(comparison(Formula::equal), {"eq.*"});
  table.add(comparison(Formula::not_equal), {"ne.*"});
  table.add(comparison(Formula::less), {"lt.*"});
  table.add(comparison(Formula::less_or_equal), {"le.*"});
  table.add(comparison(Formula::greater), {"gt.*"});
  table.add(comparison(Formula::greater_or_equal), {"ge.*"});
  table.add(equality_with(kInfinity), {"isposinf.*"});
  table.add(equality_with(-kInfinity), {"isneginf.*"});
  table.add(pointwise(add_outer_product), {"addr", "addr.out"});
  table.add(pointwise([](PointwiseCall op) { loss_gradient(op, Formula::mse_gradient); }),
            {"mse_loss_backward.*"});
  table.add(pointwise([](PointwiseCall op) { loss_gradient(op, Formula::huber_gradient); }),
            {"huber_loss_backward.out"});
}

}  // namespace torch_ampdev::host

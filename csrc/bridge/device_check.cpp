#include "bridge/device_check.h"

#include <algorithm>

#include "runtime/devices.h"
#include "runtime/generator.h"
#include "runtime/identity.h"

namespace torch_ampdev::bridge {
namespace {

using Rule = DeviceCheck::Rule;

// The exceptions to `same_device`. Only a copy may write to another device.
const std::pair<Selector, Rule> kPlacements[] = {
    {{{"copy"}}, Rule::anywhere},
    {{{"bernoulli"}, "p"}, Rule::anywhere},
    {{{"_cudnn_ctc_loss"}}, Rule::anywhere},
    {{{"index", "_index_put_impl"}, "indices"}, Rule::or_cpu},
    // The binary ops that native_functions.yaml exempts from the generated device check. They leave
    // it to TensorIterator, which takes a CPU scalar for either input.
    // clang-format off
    {{{"add", "sub", "rsub", "mul", "div", "floor_divide", "fmod", "remainder", "pow", "atan2",
       "hypot", "copysign", "heaviside", "xlogy", "special_xlog1py", "special_zeta", "fmin", "fmax",
       "minimum", "maximum", "eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or",
       "logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift",
       "bitwise_right_shift", "__lshift__", "__ilshift__", "__rshift__", "__irshift__", "where",
       "special_chebyshev_polynomial_*", "special_shifted_chebyshev_polynomial_*",
       "special_hermite_polynomial_*", "special_laguerre_polynomial_l",
       "special_legendre_polynomial_p"}}, Rule::or_cpu_scalar},
    // clang-format on
    {{{"fill", "masked_fill", "index_fill"}, "value"}, Rule::or_cpu_scalar},
    {{{"lerp"}, "weight"}, Rule::or_cpu_scalar},
    {{{"addcmul"}, "tensor2"}, Rule::or_cpu_scalar},
    {{{"_index_put_impl"}, "values"}, Rule::or_cpu_scalar},
    {{{"_fused_adam", "_fused_adamw", "_fused_sgd", "_fused_adagrad"}, "lr"}, Rule::or_cpu_scalar},
};

// Other ops that leave the check to TensorIterator, which words its refusal differently.
const Selector kCheckedByIterator{
    {"addcdiv", "binary_cross_entropy", "binomial", "mse_loss", "smooth_l1_loss"}};

// The check that torch generates compares each tensor with the first, and takes the `out`s first.
[[noreturn]] void reject_as_generated(const Arguments& call) {
  std::optional<c10::Device> common;
  for (const bool is_out : {true, false}) {
    for (size_t position = 0; position < call.values.size(); ++position) {
      if (call.schema_at(position).is_out() != is_out) continue;
      for_each_tensor(call.values[position], [&](const at::Tensor& tensor) {
        common = common.value_or(tensor.device());
        TORCH_CHECK(tensor.device() == common,
                    "Expected all tensors to be on the same device, but got ",
                    call.schema_at(position).name(), " is on ", tensor.device(),
                    ", different from other tensors on ", *common,
                    " (when checking argument in method ", call.op.operator_name(), ")");
      });
    }
  }
  TORCH_CHECK(false, "Expected all tensors to be on the device that ", call.op.operator_name(),
              " is asked to run on, but they are on ", *common);
}

// Ops with a check of their own.
void reject_in_own_words(const Call& call, size_t position, c10::Device found) {
  const std::string& name = call.schema_at(position).name();
  if (call.family() == "masked_fill") {
    const c10::Device self = call.tensor("self").device(), mask = call.tensor("mask").device();
    TORCH_CHECK(self == mask || self.is_cpu(),
                "expected self and mask to be on the same device, but got mask on ", mask,
                " and self on ", self);
  }
  if (call.family() == "addcmul" && found.is_cpu() && call.tensor(name).dim() == 0) {
    TORCH_CHECK(name != "tensor1",
                "CPU Scalar support for tensor1 argument is not supported when calling addcmul on "
                "CUDA tensors. However, CPU Scalar support for tensor2 is supported, please swap "
                "your tensor1 and tensor2 terms.");
    TORCH_CHECK(name != "self" || call.destination().defined(),
                "CPU Scalar support for self argument is not supported when calling addcmul on "
                "CUDA tensors.");
  }
}

bool is_optional_generator(const c10::TypePtr& type) {
  const auto* optional = type->castRaw<c10::OptionalType>();
  return (optional ? optional->getElementType() : type)->kind() == c10::TypeKind::GeneratorType;
}

// The first of our devices that an argument lives on or names. Failing that, a generator's.
c10::Device find_device(c10::ArrayRef<c10::IValue> arguments) {
  std::optional<c10::Device> device;
  for (const c10::IValue& value : arguments) {
    if (value.isDevice() && runtime::is_ours(value.toDevice())) {
      return runtime::resolve_device(value.toDevice().index());
    }
    for_each_tensor(value, [&](const at::Tensor& tensor) {
      if (!device && runtime::is_ours(tensor.device())) device = tensor.device();
    });
    if (device) return *device;
  }
  // Only a generator of ours can have brought an op on CPU tensors here.
  for (const c10::IValue& value : arguments) {
    TORCH_CHECK(!value.isGenerator(), "Expected a 'cpu' device type for generator but found '",
                runtime::identity().name, "'");
  }
  return runtime::current_device();
}

at::Generator choose_generator(const c10::IValue& value, c10::Device device) {
  if (!value.isGenerator() || !value.toGenerator().defined()) {
    return runtime::default_generator(device.index());
  }
  const c10::Device found = value.toGenerator().device();
  TORCH_CHECK(runtime::is_ours(found), "Expected a '", runtime::identity().name,
              "' device type for generator but found '", found.type(), "'");
  return value.toGenerator();
}

}  // namespace

DeviceCheck::DeviceCheck(const c10::OperatorHandle& op, const Effects& effects) {
  const std::string_view family = family_of(op.operator_name());
  for (const c10::Argument& argument : op.schema().arguments()) {
    Rule chosen = is_optional_generator(argument.type()) ? Rule::generator : Rule::same_device;
    for (const auto& [selector, rule] : kPlacements) {
      if (effects.may_write(rules_.size()) && rule != Rule::anywhere) continue;
      if (selector.matches(family, argument.name())) chosen = rule;
    }
    rules_.push_back(chosen);
  }
}

std::vector<Selector> DeviceCheck::selectors() {
  std::vector<Selector> all = {kCheckedByIterator};
  for (const auto& [selector, rule] : kPlacements) all.push_back(selector);
  return all;
}

[[gnu::flatten]] Call DeviceCheck::admit(const Arguments& given, const Effects& effects) const {
  const c10::ArrayRef<c10::IValue> arguments = given.values;
  Call call{given, effects, find_device(arguments)};
  for (size_t position = 0; position < arguments.size(); ++position) {
    const Rule rule = rules_[position];
    if (rule == Rule::generator)
      call.generator = choose_generator(arguments[position], call.device);
    for_each_tensor(arguments[position], [&](const at::Tensor& tensor) {
      if (tensor.device() == call.device) return;
      const bool on_cpu = tensor.is_cpu();
      // A wrapped number is a Python scalar that the caller never made a tensor of.
      const bool admitted = (rule == Rule::anywhere && runtime::is_ours(tensor.device())) ||
                            (on_cpu && (rule == Rule::anywhere || rule == Rule::or_cpu ||
                                        (rule == Rule::or_cpu_scalar && tensor.dim() == 0) ||
                                        tensor.unsafeGetTensorImpl()->is_wrapped_number()));
      if (!admitted) reject(call, position, tensor.device());
    });
  }
  return call;
}

[[gnu::noinline]] void DeviceCheck::reject(const Call& call, size_t position,
                                           c10::Device found) const {
  const bool is_indexing = std::ranges::find(rules_, Rule::or_cpu) != rules_.end();
  bool has_device_index = false;
  for_each_tensor(call.find("indices"),
                  [&](const at::Tensor& index) { has_device_index |= !index.is_cpu(); });
  TORCH_CHECK(
      !is_indexing || !has_device_index || (position != 0 && rules_[position] != Rule::or_cpu),
      "indices should be either on cpu or on the same device as the indexed tensor (",
      position == 0 ? found : call.device, ")");
  reject_in_own_words(call, position, found);
  const bool is_unary = call.op.hasTag(at::Tag::pointwise) &&
                        std::ranges::count_if(call.values, &c10::IValue::isTensor) == 2 &&
                        call.schema_at(call.values.size() - 1).is_out();
  TORCH_CHECK(!is_unary && !kCheckedByIterator.matches(call.family()) &&
                  std::ranges::find(rules_, Rule::or_cpu_scalar) == rules_.end(),
              "Expected all tensors to be on the same device, but found at least two devices, ",
              call.device, " and ", found, "!");
  reject_as_generated(call);
}

}  // namespace torch_ampdev::bridge

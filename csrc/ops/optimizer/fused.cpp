// ATen's fused CPU optimizers walk raw memory, and leave the checks that CUDA makes to the caller.
#include <algorithm>

#include "compat/foreach.h"
#include "ops/copy.h"
#include "ops/direct.h"
#include "ops/optimizer/adam_call.h"
#include "runtime/hazards.h"

namespace torch_ampdev::ops {
namespace {

using Tensors = std::vector<Tensor>;

// Every fused optimizer takes its lists in this order, and then its step counts.
constexpr size_t kParameterList = 0;
constexpr size_t kGradientList = 1;
constexpr size_t kFirstStateList = 2;

// The lists that hold one value for each weight. A list that is not in use is empty.
std::vector<Tensors> weight_shaped_lists(const Arguments& call) {
  std::vector<Tensors> lists;
  for (size_t position = 0; call.values[position].isTensorList(); ++position) {
    if (call.schema_at(position).name() == "state_steps") break;
    lists.push_back(call.values[position].toTensorVector());
  }
  return lists;
}

// CUDA's Adam takes one mix of dtypes: fp32 parameters and gradients with bf16 moments.
bool has_bf16_moments(const Call& call, const std::vector<Tensors>& lists) {
  if (!call.family().starts_with("_fused_adam") || lists[kFirstStateList].empty()) return false;
  for (size_t position = 0; position < lists.size(); ++position) {
    const at::ScalarType wanted = position < kFirstStateList ? at::kFloat : at::kBFloat16;
    if (!lists[position].empty() && lists[position][0].scalar_type() != wanted) return false;
  }
  return true;
}

std::string names_of_lists(const Call& call, const std::vector<Tensors>& lists) {
  std::vector<std::string> names = {"params"};
  for (size_t position = kGradientList; position < lists.size(); ++position) {
    if (!lists[position].empty()) names.push_back(call.schema_at(position).name());
  }
  if (names.size() > 1) names.back().insert(0, "and ");
  return c10::Join(names.size() > 2 ? ", " : " ", names);
}

void check_lists_match(const Call& call) {
  const std::vector<Tensors> lists = weight_shaped_lists(call);
  std::vector<at::TensorList> used;
  for (size_t position = 0; position < lists.size(); ++position) {
    if (position >= kFirstStateList && lists[position].empty()) continue;
    at::native::check_foreach_api_restrictions(lists[kParameterList], lists[position]);
    used.emplace_back(lists[position]);
  }
  TORCH_CHECK(compat::suit_fused_kernel(used, has_bf16_moments(call, lists)),
              names_of_lists(call, lists), " must have same dtype, device, and layout. ",
              "A fused optimizer needs equal strides and no gaps: make each parameter contiguous ",
              "before its first step, or pass fused=False.");
}

// Runs the CPU's kernel on fp32 copies of the 16-bit tensors, and rounds each once.
void step_in_float(const Call& call, Stack stack) {
  const std::vector<Tensors> lists = weight_shaped_lists({call.op, stack});
  std::vector<std::pair<Tensor, Tensor>> narrow_and_wide;
  for (size_t position = 0; position < lists.size(); ++position) {
    if (lists[position].empty() || !is_16_bit_float(lists[position][0].scalar_type())) continue;
    Tensors wide;
    for (const Tensor& narrow : lists[position]) {
      narrow_and_wide.emplace_back(narrow, wide.emplace_back(cast_to(narrow, at::kFloat)));
    }
    stack[position] = wide;
  }
  call.run_cpu_kernel(std::move(stack));
  for (const auto& [narrow, wide] : narrow_and_wide) copy_into(narrow, wide);
}

Stack fused_adam_directly(const bridge::BridgedOp& bridged, const Arguments& call) {
  const AdamCall adam(call);
  if (!bridge::may_skip_launch() || !adam.suits_our_kernel()) return bridged.run(call.values);
  runtime::WriteScope writes;
  writes.begin();
  adam.run();
  return Stack();
}

Results fused_adam(const Call& call) {
  if (const AdamCall adam(call); bridge::are_speed_kernels_on() && adam.suits_our_kernel()) {
    adam.run();
    return Stack();
  }
  if (!has_bf16_moments(call, weight_shaped_lists(call))) return kLeaveToAten;
  step_in_float(call, call.values.vec());
  return Stack();
}

// SGD allocates its momentum buffers at the first step and never again calls a step the first,
// even if that one was skipped. So a skipped first step fills them with -0.0, which means "not
// started". It adds like any zero, and it survives a checkpoint.
bool is_unstarted(const Tensor& buffer) {
  return buffer.numel() > 0 &&
         AT_DISPATCH_FLOATING_TYPES_AND2(
             at::kHalf, at::kBFloat16, buffer.scalar_type(), "sgd", [&] {
               const scalar_t* values = buffer.const_data_ptr<scalar_t>();
               return std::all_of(values, values + buffer.numel(),
                                  [](double value) { return value == 0 && std::signbit(value); });
             });
}

void fused_sgd(const Call& call) {
  const std::vector<Tensors> lists = weight_shaped_lists(call);
  const Tensors& buffers = lists[kFirstStateList];
  const bool is_first_step = call["is_first_step"].toBool();
  const Tensor found_inf = call.tensor("found_inf");
  if (found_inf.defined() && found_inf.item<float>() == 1) {
    if (is_first_step) {
      for (const Tensor& buffer : buffers) buffer.fill_(-0.0);
    }
    return;
  }

  // Before any weight moves, since it may throw.
  if (!is_first_step && std::ranges::any_of(buffers, is_unstarted)) {
    runtime::warn_of_hazard(
        "Fused SGD's first step was skipped for an overflow, so a GPU now takes its momentum from "
        "uninitialized memory. Here the momentum starts with this step. Pass fused=False, or start "
        "the GradScaler at a scale that does not overflow.");
  }
  for (size_t item = 0; item < lists[kParameterList].size(); ++item) {
    const bool starts = is_first_step || (!buffers.empty() && is_unstarted(buffers[item]));
    Stack one = call.with({{"is_first_step", starts}});
    for (size_t position = 0; position < lists.size(); ++position) {
      if (!lists[position].empty()) one[position] = Tensors{lists[position][item]};
    }
    // The CPU's 16-bit kernel updates only the few weights that are left after its vector loop.
    step_in_float(call, std::move(one));
    // Gradients of -0.0 must not look like a skipped step.
    if (!buffers.empty() && is_unstarted(buffers[item])) buffers[item].zero_();
  }
}

}  // namespace

AMPDEV_DEVICE_OPS(table) {
  for (const char* name :
       {"_fused_adam_", "_fused_adam_.tensor_lr", "_fused_adamw_", "_fused_adamw_.tensor_lr"}) {
    table.add(speed, {name}, [bridged = bridged_op(name)](const Arguments& call) {
      return fused_adam_directly(*bridged, call);
    });
  }
}

AMPDEV_HOST_KERNELS(table) {
  table.check(cuda_rule, {"_fused_sgd.*", "_fused_adam.*", "_fused_adamw.*", "_fused_adagrad.*"},
              check_lists_match);
  table.add(cuda_rule, {"_fused_sgd.*"}, fused_sgd);
  table.add(cuda_rule, {"_fused_adam.*", "_fused_adamw.*"}, fused_adam);
}

}  // namespace torch_ampdev::ops

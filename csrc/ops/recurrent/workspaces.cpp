// cuDNN runs all of an RNN as one op, with a workspace and a reserve that it saves for backward.
// Our layers are many ops, so they run uncharged, in a graph of their own inside one autograd node.
#include "ops/recurrent/workspaces.h"

#include <ATen/EmptyTensor.h>
#include <ATen/SavedTensorHooks.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/TracerMode.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <atomic>
#include <span>

#include "ops/recurrent/first_order_only.h"
#include "ops/recurrent/layers.h"
#include "ops/workspaces.h"
#include "runtime/allocator.h"
#include "runtime/generator.h"

namespace torch_ampdev::ops {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// One call's inner graph, and the bytes that cuDNN would take for it.
struct RnnRun {
  variable_list inputs;  // The sequence, the states, and the weights.
  variable_list outputs;
  size_t first_weight = 0;
  int64_t workspace = 0;
  int64_t reserve = 0;
  bool is_batch_first = false;  // cuDNN takes time before the batch.

  Workspace time_major_copy(const Tensor& sequence) const {
    const bool is_ready = (is_batch_first ? sequence.transpose(0, 1) : sequence).is_contiguous();
    return is_ready ? Workspace() : Workspace(sequence.device(), bytes_of(sequence), "copy");
  }
  Workspace take_workspace() const { return {inputs[0].device(), size_t(workspace), "cuDNN RNN"}; }
};

// Fitted to LSTMs and GRUs of two layers. A unit is one layer's output in one direction.
void measure_cudnn_rnn(const Arguments& call, RnnRun& run) {
  const Tensor &input = run.inputs[0], &state = run.inputs[run.first_weight - 1];
  const int64_t layers = call["num_layers"].toInt(), directions = state.size(0) / layers;
  const int64_t gates = call.family() == "lstm" ? 4 : call.family() == "gru" ? 3 : 1;
  const int64_t saved_by_a_layer = call.family() == "lstm" ? 6 : call.family() == "gru" ? 7 : 2;
  const int64_t step = bytes_of(state) / state.size(0);
  const int64_t values = input.numel() / input.size(-1) * state.size(2);
  const int64_t unit = values * input.element_size();
  int64_t weights = 0;
  for (const Tensor& weight : at::TensorList(run.inputs).slice(run.first_weight)) {
    weights += bytes_of(weight);
  }
  run.workspace = weights + bytes_of(input) + (directions - 1) * 4 * unit +
                  directions * (16 * kMiB + (gates + 1) * unit + 20 * step);
  if (!call["train"].toBool()) return;
  run.reserve = directions * (saved_by_a_layer * layers - 1) * unit;
  if (call["dropout"].toDouble() == 0 || layers == 1) return;
  run.workspace += directions * unit;
  run.reserve += directions * (layers - 1) * values / 8;
}

// torch keeps the generators of cuDNN's dropout.
void keep_rnn_dropout_states(c10::Device device) {
  static std::array<std::atomic_flag, std::numeric_limits<c10::DeviceIndex>::max() + 1> are_kept;
  if (are_kept[device.index()].test()) return;
  constexpr size_t kStateBytes = 48;  // Of cuRAND's XORWOW.
  const size_t bytes = kStateBytes * runtime::rnn_dropout_generator_count();
  auto states = std::make_unique<Workspace>(device, bytes, "cuDNN RNN");
  if (!are_kept[device.index()].test_and_set()) std::ignore = states.release();  // For good.
}

Tensor new_rnn_reserve(c10::Device device, int64_t bytes) {
  const c10::DeviceGuard on_device(device);
  return at::detail::empty_generic({bytes}, runtime::unbacked_allocator(),
                                   c10::DispatchKeySet(runtime::identity().dense_key), at::kByte,
                                   std::nullopt);
}

// A node's saved data must be of the kinds that compiled autograd takes, so a tensor owns the run.
Tensor owner_of(std::shared_ptr<RnnRun> run) {
  void* const address = run.get();
  return at::from_blob(address, {1}, [run = std::move(run)](void*) {}, at::kByte);
}

// cuDNN writes the weights' gradients into one buffer.
void gather_weight_gradients(std::span<Tensor> gradients) {
  variable_list flat;
  for (const Tensor& gradient : gradients) {
    const runtime::UnchargedMemory uncharged;
    if (gradient.defined()) flat.push_back(gradient.reshape(-1));
  }
  if (flat.empty()) return;
  const Tensor buffer = at::cat(flat);
  int64_t offset = 0;
  for (Tensor& gradient : gradients) {
    if (!gradient.defined()) continue;
    gradient = buffer.narrow(0, offset, gradient.numel()).view(gradient.sizes());
    offset += gradient.numel();
  }
}

struct CudnnRnn : torch::autograd::Function<CudnnRnn> {
  static variable_list forward(AutogradContext* context, at::TensorList inputs,
                               const std::shared_ptr<RnnRun>& run) {
    const Workspace copy = run->time_major_copy(inputs[0]);
    variable_list outputs;
    for (const Tensor& output : run->outputs) outputs.push_back(output.clone());
    const Workspace workspace = run->take_workspace();
    variable_list saved = inputs.vec();
    saved.push_back(new_rnn_reserve(inputs[0].device(), run->reserve));
    // The output's memory is saved and not its version, since programs may change it in place.
    saved.push_back(outputs[0].variable_data());
    context->save_for_backward(std::move(saved));
    context->saved_data["run"] = owner_of(run);
    return outputs;
  }

  static variable_list backward(AutogradContext* context, const variable_list& upstream) {
    variable_list sources = context->get_saved_variables();
    RnnRun& run = *static_cast<RnnRun*>(context->saved_data["run"].toTensor().data_ptr());
    const bool keeps_graph = torch::autograd::get_current_graph_task_keep_graph();
    variable_list gradients = differentiate(context, run, upstream, keeps_graph);

    // The kernel overwrites the reserve, so a graph that is kept has it copied.
    const Workspace spare_reserve(upstream[0].device(), keeps_graph ? run.reserve : 0, "copy");
    const Workspace input = run.time_major_copy(run.inputs[0]);
    {
      const Workspace copy = run.time_major_copy(upstream[0]);
      for (Tensor& gradient : std::span(gradients).first(run.first_weight)) {
        if (gradient.defined()) gradient = gradient.clone();
      }
      run.take_workspace();
    }
    gather_weight_gradients(std::span(gradients).subspan(run.first_weight));
    run.take_workspace();
    if (!keeps_graph) run = {};
    if (at::GradMode::is_enabled()) {
      sources.insert(sources.end(), upstream.begin(), upstream.end());
      for (Tensor& gradient : gradients) gradient = first_order_gradient(gradient, sources);
    }
    gradients.emplace_back();
    return gradients;
  }

  // Gives a gradient for each input, which is undefined where none is wanted.
  static variable_list differentiate(AutogradContext* context, const RnnRun& run,
                                     const variable_list& upstream, bool keeps_graph) {
    const runtime::UnchargedMemory uncharged;
    variable_list roots, of_roots, wanted, gradients(run.inputs.size());
    for (size_t index = 0; index < upstream.size(); ++index) {
      if (!run.outputs[index].requires_grad()) continue;
      roots.push_back(run.outputs[index]);
      of_roots.push_back(upstream[index]);
    }
    for (size_t index = 0; index < gradients.size(); ++index) {
      if (context->needs_input_grad(index)) wanted.push_back(run.inputs[index]);
    }
    variable_list found = torch::autograd::grad(roots, wanted, of_roots, keeps_graph,
                                                /*create_graph=*/false, /*allow_unused=*/true);
    for (size_t index = 0, next = 0; index < gradients.size(); ++index) {
      if (context->needs_input_grad(index)) gradients[index] = std::move(found[next++]);
    }
    return gradients;
  }
};

// Fills the run's inputs and outputs. False if the layers leave the call to ATen.
bool run_inner_rnn(const Arguments& call, RnnRun& run) {
  const runtime::UnchargedMemory uncharged;
  // Hooks on saved tensors, such as checkpointing's, are for the outer node.
  const auto restore_hooks =
      c10::make_scope_exit([were_hidden = at::SavedTensorDefaultHooks::set_tracing(true)] {
        at::SavedTensorDefaultHooks::set_tracing(were_hidden);
      });
  const auto as_leaf = [&](const Tensor& outer) {
    if (outer.is_cpu()) return outer;
    const Tensor& leaf = run.inputs.emplace_back(outer.detach());
    if (outer.requires_grad() && at::GradMode::is_enabled()) leaf.set_requires_grad(true);
    return leaf;
  };
  Stack stack;
  for (const IValue& value : call.values) stack.push_back(bridge::replace_tensors(value, as_leaf));
  const Results results = run_rnn_layers({call.op, stack});
  if (!results) return false;
  for (const IValue& result : *results) run.outputs.push_back(result.toTensor());
  return true;
}

}  // namespace

Results run_rnn_in_cudnn_memory(const Arguments& call) {
  variable_list inputs;
  for (const IValue& value : call.values) {
    bridge::for_each_tensor(value, [&](const Tensor& tensor) {
      if (!tensor.is_cpu()) inputs.push_back(tensor);
    });
  }
  // A tracer must see the steps.
  if (at::tracer::impl::is_dispatch_enabled() || at::areAnyTensorSubclassLike(inputs)) {
    return run_rnn_layers(call);
  }
  const auto run = std::make_shared<RnnRun>();
  if (!run_inner_rnn(call, *run)) return kLeaveToAten;
  run->first_weight = run->outputs.size();
  run->is_batch_first = call.find("batch_first").toOptional<bool>().value_or(false);
  measure_cudnn_rnn(call, *run);
  if (call["train"].toBool() && call["dropout"].toDouble() > 0) {
    keep_rnn_dropout_states(inputs[0].device());
  }
  const variable_list outputs = CudnnRnn::apply(at::TensorList(inputs), run);
  return Stack(outputs.begin(), outputs.end());
}

}  // namespace torch_ampdev::ops

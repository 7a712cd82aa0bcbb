// What a GPU's kernel takes besides its results. The table is empty outside CUDA mode.
//
// An op with a rule first runs with its results uncharged. The rule then charges them, with the
// kernel's copies and scratch, in the kernel's order, since that decides which segments are split.
// So a rule sees only valid calls. It reads no values, and serves a launch that computes none.
#pragma once

#include "bridge/tables.h"
#include "runtime/workspace.h"

namespace torch_ampdev::bridge {

// A call that has run, on the device's tensors.
class Footprint : public Arguments {
 public:
  Footprint(const Arguments& call, c10::ArrayRef<c10::IValue> results, c10::Device device)
      : Arguments(call), device(device), results_(results) {}

  // Undefined if the op gave none.
  const at::Tensor& result(size_t index = 0) const;

  // A result that the rule does not mention is charged after it.
  void charge(size_t index) const;
  void charge_results() const;
  // For a result that is larger on a GPU, or that takes none of its memory.
  void charge_as(size_t index, int64_t bytes) const;

  [[nodiscard]] runtime::Workspace take(int64_t bytes, const char* purpose = "kernel") const {
    return bytes > 0 ? runtime::Workspace(device, bytes, purpose) : runtime::Workspace();
  }
  [[nodiscard]] runtime::Workspace copy_if(bool is_copied, const at::Tensor& tensor) const {
    return take(is_copied ? tensor.numel() * tensor.element_size() : 0, "copy");
  }
  [[nodiscard]] runtime::Workspace contiguous(
      const at::Tensor& tensor, at::MemoryFormat format = at::MemoryFormat::Contiguous) const {
    return copy_if(tensor.defined() && !tensor.is_contiguous(format), tensor);
  }

  const c10::Device device;

 private:
  c10::ArrayRef<c10::IValue> results_;
  mutable uint32_t settled_ = 0;  // A bit for each result.
};

class Workspaces {
 public:
  // True only if the rule would charge the results and nothing else, so that a tiny op need not
  // pay for asking it. This sees bad calls too.
  using Shortcut = bool (*)(const Arguments&);

  struct Rule {
    std::function<void(const Footprint&)> charge;
    Shortcut takes_nothing;

    bool applies_to(const Arguments& call) const { return !takes_nothing || !takes_nothing(call); }
  };

  // The rule takes the Footprint, and then the op's arguments as kernel.h describes.
  template <typename Function>
  void add(const Names& names, Function rule, Shortcut takes_nothing = nullptr) {
    add_untyped(names,
                {[rule](const Footprint& call) { invoke_typed(rule, call); }, takes_nothing});
  }

  const Rule* find(const c10::OperatorName& op) const;

 private:
  void add_untyped(const Names& names, const Rule& rule);

  std::unordered_map<c10::OperatorName, Rule> rules_;
};

const Workspaces& workspaces();

// `run` gives the op's results, with the arguments that are among them.
Stack run_and_charge(const Workspaces::Rule& rule, const Arguments& call,
                     c10::function_ref<Stack()> run);

#define AMPDEV_WORKSPACES(table) AMPDEV_BLOCK(C10_ANONYMOUS_VARIABLE(fill_), Workspaces, table)

}  // namespace torch_ampdev::bridge

#pragma once

#include <string_view>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "bridge/arguments.h"
#include "distributed/in_flight.h"
#include "runtime/identity.h"

namespace torch_ampdev::distributed {

// One call of a collective. Its first argument holds the outputs, and its second the inputs, unless
// it works in place.
struct Request {
  explicit Request(const bridge::Arguments& call);

  c10::IValue& operator[](std::string_view argument) {
    return stack[bridge::Arguments{op, stack}.position_of(argument)];
  }
  const c10::IValue& find(std::string_view argument) const {
    return bridge::Arguments{op, stack}.find(argument);
  }
  Tensors tensors_at(size_t position) const;
  Tensors tensors() const;  // The inputs, then the outputs.

  bool is_in_place() const { return tensor_arguments == 1; }
  bool is_point_to_point() const { return name == "send" || name.starts_with("recv"); }
  bool is_barrier() const { return name.find("barrier") != name.npos; }
  Kind kind() const {
    return name == "send" ? Kind::send : (is_point_to_point() ? Kind::receive : Kind::collective);
  }
  // None unless it is a send, or a receive from a given rank.
  const c10::IValue& peer() const { return find(name == "send" ? "dst" : "src"); }

  bool is_nccl() const { return group->getBackendType() == c10d::ProcessGroup::BackendType::NCCL; }
  // The others copy a list of tensors through one buffer. These hand NCCL each tensor's memory.
  bool gives_nccl_raw_memory() const {
    return is_nccl() && name != "allgather_" && name != "reduce_scatter_";
  }
  // A GPU's "gloo" group has gloo's own limits, where every other group here has NCCL's freedoms.
  bool has_gloos_limits() const { return runtime::is_cuda_mode() && !is_nccl(); }

  const c10::OperatorHandle& op;
  std::string_view name;
  torch::jit::Stack stack;
  size_t tensor_arguments;
  c10::intrusive_ptr<c10d::ProcessGroup> group;
  // Null unless the collective reduces.
  c10::intrusive_ptr<c10d::ReduceOp> reduction;
};

}  // namespace torch_ampdev::distributed

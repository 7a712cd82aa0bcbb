#pragma once

#include "bridge/aliases.h"
#include "distributed/request.h"

namespace torch_ampdev::distributed {

// Rewrites a request for gloo, so that it gives NCCL's results. A tensor becomes a CPU alias of its
// own memory wherever gloo can work on that, and otherwise a copy that `finish` writes back.
class HostBuffers {
 public:
  HostBuffers(Request& request, c10::Device device);

  // Whether the results are incomplete until `finish` has run.
  bool needs_finish() const { return is_sparse_ || !copies_.empty() || !to_divide_.empty(); }

  // Call once gloo has done.
  void finish();

 private:
  void choose_reduction(at::ScalarType dtype);
  c10::IValue convert(const c10::IValue& value, bool is_output);
  at::Tensor convert(const at::Tensor& tensor, bool is_output);
  bool keeps_shapes() const;

  Request& request_;
  bridge::Aliases aliases_;
  bool is_sparse_ = false;
  // Only the root of a `reduce` gets the result, but gloo uses the others' tensors as scratch.
  bool is_discarded_ = false;
  bool divides_after_ = false;
  std::optional<double> factor_;
  std::vector<std::pair<at::Tensor, at::Tensor>> copies_;
  Tensors to_divide_;
};

}  // namespace torch_ampdev::distributed

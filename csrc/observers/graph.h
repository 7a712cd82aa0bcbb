#pragma once

#include "observers/graph_nodes.h"
#include "runtime/capture.h"

namespace torch_ampdev::observers {

// A CUDA graph's life, with torch's checks in torch's order, since they decide what a failed call
// leaves behind.
class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  ~Graph() { reset(); }

  void register_generator(const at::Generator& generator);
  void begin_capture(c10::MempoolId_t pool);
  // False if nothing was captured.
  bool end_capture();
  void replay();
  void reset();

  bool is_captured() const { return nodes_ && !capture_; }
  std::vector<std::string> ops() const {
    return nodes_ ? nodes_->ops() : std::vector<std::string>();
  }

 private:
  std::shared_ptr<runtime::Capture> stop_recording();
  void drop_nodes();

  std::vector<runtime::RegisteredState> generators_;
  std::optional<c10::Stream> stream_;
  c10::MempoolId_t pool_;
  std::shared_ptr<runtime::Capture> capture_;
  std::shared_ptr<const bridge::Interceptor> interceptor_;
  std::shared_ptr<GraphNodes> nodes_;  // While there are some, the graph is a user of the pool.
};

}  // namespace torch_ampdev::observers

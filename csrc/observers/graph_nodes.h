// The launches of a CUDA graph: recording them, and running them again.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "ampdrv/graph_memory.h"
#include "bridge/launch.h"
#include "runtime/rehearsal.h"

namespace torch_ampdev::observers {

class GraphNodes {
 public:
  // Gives results with the right layouts and addresses, and writes to nothing.
  bridge::Stack record(const bridge::Launch& launch, c10::function_ref<bridge::Stack()> proceed);
  // Once every result has its final address.
  void finish();
  void replay(c10::Stream stream, const std::vector<runtime::RegisteredState>& generators);

  bool is_empty() const { return is_empty_; }
  std::vector<std::string> ops() const;

 private:
  struct Node {
    bridge::Launch launch;
    std::vector<runtime::Draw> draws;
    bool uses_tf32;
  };

  // The graph's own storage on a program's memory, which it does not keep from being reused.
  struct Memory {
    c10::weak_intrusive_ptr<c10::StorageImpl> original;  // So that no other takes its key.
    std::shared_ptr<const ampdrv::pool::Place> place;
    c10::Storage storage;
    std::string first_op;
  };

  bridge::Stack record_resize(const bridge::Launch& launch,
                              c10::function_ref<bridge::Stack()> proceed);
  void add(const bridge::Launch& launch, const std::vector<at::Tensor>& results,
           std::vector<runtime::Draw> draws = {});
  at::Tensor by_address(const at::Tensor& tensor, const bridge::Launch& launch);
  void warn_of_lost_memory();

  std::mutex mutex_;  // Autograd's threads record too.
  std::vector<Node> nodes_;
  std::map<std::pair<const c10::StorageImpl*, const void*>, Memory> memory_;
  std::atomic<bool> is_empty_ = true;
  bool has_warned_ = false;
};

}  // namespace torch_ampdev::observers

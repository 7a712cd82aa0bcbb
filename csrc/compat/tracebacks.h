// torch's cheap record of the Python stack.
#pragma once

#include <torch/csrc/profiler/combined_traceback.h>

namespace torch_ampdev::compat {

// It takes the GIL. The result can be dropped without.
inline std::shared_ptr<void> capture_traceback() {
  return torch::CapturedTraceback::gather(/*python=*/true, /*script=*/true, /*cpp=*/false);
}

// Each traceback as indices into `all_frames`, innermost first.
inline torch::SymbolizedTracebacks symbolize(const std::vector<void*>& captured) {
  std::vector<torch::CapturedTraceback*> tracebacks;
  for (void* each : captured) tracebacks.push_back(static_cast<torch::CapturedTraceback*>(each));
  return torch::symbolize(tracebacks);
}

}  // namespace torch_ampdev::compat

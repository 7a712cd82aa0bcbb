#include "runtime/autograd_threads.h"

#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/anomaly_mode.h>

#include <chrono>
#include <future>
#include <thread>
#include <vector>

#include "compat/autograd_engine.h"
#include "runtime/devices.h"

namespace torch_ampdev::runtime {

using compat::AutogradEngine;

// Letting go takes milliseconds. A thread that takes longer is still inside a backward pass.
constexpr std::chrono::seconds kLongestDrain{2};

void start_missing_autograd_threads() {
  if (!AutogradEngine::has_started()) return;
  const size_t threads = AutogradEngine::device_threads();
  if (threads == 0) return AutogradEngine::start_threads();
  // Threads that serve another accelerator serve ours too, but they cannot be added to.
  TORCH_CHECK(threads >= static_cast<size_t>(device_count()),
              "A backward pass has already fixed the number of devices at ", threads,
              ". Import torch_ampdev before the first backward, or lower AMPDEV_DEVICE_COUNT.");
}

void drain_autograd_threads() {
  if (!is_in_use() || !AutogradEngine::has_started()) return;
  // A thread takes new work only after it has dropped the old. The new work must hold no Python
  // object, so it comes from a fresh thread and has no anomaly records.
  using torch::autograd::AnomalyMode;
  const bool detects_anomalies = AnomalyMode::is_enabled();
  AnomalyMode::set_enabled(false, AnomalyMode::should_check_nan());
  std::vector<std::pair<std::future<void>, std::thread>> drains;
  for (c10::DeviceIndex index = 0; index < device_count(); ++index) {
    std::packaged_task<void()> drain([index] {
      // With no elements, this works on a device that is out of memory.
      const at::Tensor gradient = at::empty({0}, at::TensorOptions(resolve_device(index)));
      gradient.detach().requires_grad_().backward(gradient);
    });
    std::future<void> drained = drain.get_future();
    drains.emplace_back(std::move(drained), std::move(drain));
  }
  const auto deadline = std::chrono::steady_clock::now() + kLongestDrain;
  for (auto& [drained, thread] : drains) {
    drained.wait_until(deadline) == std::future_status::ready ? thread.join() : thread.detach();
  }
  AnomalyMode::set_enabled(detects_anomalies, AnomalyMode::should_check_nan());
}

}  // namespace torch_ampdev::runtime

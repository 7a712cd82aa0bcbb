#include "observers/graph.h"

#include <c10/core/DeviceGuard.h>

#include "ampdrv/ledger/devices.h"
#include "bridge/syncs.h"
#include "runtime/devices.h"
#include "runtime/generator.h"
#include "runtime/guard.h"
#include "runtime/identity.h"

namespace torch_ampdev::observers {
namespace {

void refuse_in_capture(const char* what) {
  TORCH_CHECK(!runtime::is_current_stream_capturing(), "Cannot ", what,
              " during capturing stage. End the capture that is under way first.");
}

void check_can_be_captured(const bridge::Launch& launch, runtime::Capture& capture) {
  const bridge::Arguments call{launch.op, launch.arguments};
  TORCH_CHECK(!bridge::copies_pageable_memory(call),
              "Cannot copy between CPU and CUDA tensors during CUDA graph capture unless the CPU "
              "tensor is pinned. Please use tensor.pin_memory() or allocate the tensor with "
              "pin_memory=True.");
  TORCH_CHECK_NOT_IMPLEMENTED(
      launch.op.operator_name().getNamespace() != "ampdev_fp8",
      "A CUDA graph cannot capture torch_ampdev.fp8, whose scales are on the host, so that a "
      "replay would use stale ones. Run the FP8 layers and optimizers outside the capture.");
  if (launch.waits) capture.refuse_wait(call.family());
}

}  // namespace

void Graph::register_generator(const at::Generator& generator) {
  TORCH_CHECK(runtime::is_ours(generator.device()), "Expected a '", runtime::identity().name,
              "' device type for generator but found '", generator.device().type(), "'");
  refuse_in_capture("register the state");
  const auto is_known = [&](const auto& state) { return state.is_of(generator); };
  if (std::ranges::none_of(generators_, is_known)) generators_.emplace_back(generator);
}

void Graph::begin_capture(c10::MempoolId_t pool) {
  TORCH_CHECK(!nodes_,
              "This CUDAGraph instance already owns a captured graph. To capture a new graph, "
              "create a new instance.");
  runtime::mark_in_use();
  register_generator(runtime::default_generator(-1));
  for (auto& state : generators_) state.begin_capture();
  const c10::Stream stream = runtime::current_stream(runtime::current_device());
  TORCH_CHECK(stream.id() != 0,
              "CUDA graphs must be captured on a non-default stream. (However, after capture, it's "
              "ok to replay them on the default stream.)");
  capture_ = runtime::Capture::begin(stream, pool);
  stream_ = stream;
  pool_ = pool;
  nodes_ = std::make_shared<GraphNodes>();
  interceptor_ = std::make_shared<const bridge::Interceptor>(
      [capture = capture_, nodes = nodes_](const bridge::Launch& launch,
                                           c10::function_ref<bridge::Stack()> proceed) {
        if (runtime::Capture::of(launch.stream) != capture) return proceed();
        check_can_be_captured(launch, *capture);
        capture->add_work(launch.stream);
        return nodes->record(launch, proceed);
      });
  bridge::add_interceptor(interceptor_);
}

bool Graph::end_capture() {
  TORCH_CHECK(capture_ && runtime::current_stream(runtime::current_device()) == stream_,
              "Capture must end on the same stream it began on.");
  const std::shared_ptr<runtime::Capture> capture = stop_recording();
  try {
    capture->end();
  } catch (...) {
    drop_nodes();
    throw;
  }
  for (auto& state : generators_) state.end_capture();
  nodes_->finish();
  return !nodes_->is_empty();
}

void Graph::replay() {
  TORCH_CHECK(is_captured(), "Called CUDAGraph::replay without a preceding successful capture.");
  const c10::DeviceGuard guard(stream_->device());
  refuse_in_capture("prepare for replay");
  for (auto& state : generators_) state.begin_replay();
  const std::shared_ptr<GraphNodes> nodes = nodes_;  // Another thread may reset the graph.
  nodes->replay(runtime::current_stream(stream_->device()), generators_);
}

void Graph::reset() {
  if (capture_) stop_recording()->abandon();
  drop_nodes();
}

std::shared_ptr<runtime::Capture> Graph::stop_recording() {
  bridge::remove_interceptor(std::exchange(interceptor_, nullptr));
  return std::exchange(capture_, nullptr);
}

void Graph::drop_nodes() {
  if (std::exchange(nodes_, nullptr)) {
    ampdrv::ledger::Locked(stream_->device_index())->release_pool(pool_);
  }
}

}  // namespace torch_ampdev::observers

#include "observers/skipped_launches.h"

#include "bridge/aliases.h"
#include "bridge/device_check.h"
#include "bridge/tables.h"
#include "distributed/nccl_checks.h"
#include "distributed/request.h"
#include "distributed/work.h"
#include "ops/convolution/backends.h"
#include "runtime/allocator.h"

namespace torch_ampdev::observers {
namespace {

bridge::Stack skip_collective(const bridge::Launch& launch) {
  using namespace distributed;
  Request request({launch.op, launch.arguments});
  const c10::Device device = launch.stream.device();
  if (!device.is_cpu()) check_as_nccl(request, device);
  const Position position = next_position(request.group->getID());
  WorkPtr work;
  if (!request.is_point_to_point() || !has_open_batch(position.group)) {
    work = make_device_work({}, request.tensors_at(0), position);
  }
  const size_t count = launch.op.schema().returns().size();
  bridge::Stack results;
  if (count == 2) results.push_back(launch.arguments.front());  // The outputs.
  if (count > 0) results.emplace_back(std::move(work));
  return results;
}

bridge::Stack resize_without_copy(const c10::Storage& storage,
                                  c10::function_ref<bridge::Stack()> proceed) {
  const size_t bytes = storage.nbytes();
  storage.set_nbytes(0);
  try {
    return proceed();
  } catch (...) {
    storage.set_nbytes(bytes);
    throw;
  }
}

}  // namespace

std::optional<bridge::Stack> returned_arguments(const bridge::Arguments& call) {
  const c10::FunctionSchema& schema = call.op.schema();
  bridge::Stack results;
  for (size_t result = 0; result < schema.returns().size(); ++result) {
    const auto position = bridge::returned_argument(schema, result);
    if (!position) return std::nullopt;
    results.push_back(call.values[*position]);
  }
  return results;
}

void run_host_checks(const bridge::Launch& launch) {
  const bridge::HostEntry* entry = bridge::host_kernels().find(launch.op.operator_name());
  if (!entry || entry->checks.empty() || launch.stream.device().is_cpu()) return;
  const bridge::Effects effects(launch.op);
  bridge::Call call =
      bridge::DeviceCheck(launch.op, effects).admit({launch.op, launch.arguments}, effects);
  bridge::Aliases aliases(call.device);
  bridge::Stack host;
  for (const c10::IValue& value : launch.arguments) {
    host.push_back(bridge::replace_tensors(value, [&](const at::Tensor& tensor) {
      return aliases.to_host(tensor, /*is_written=*/false);
    }));
  }
  call.values = host;
  const runtime::PooledHostMemory pooled(call.device);
  for (const auto& check : entry->checks) check(call);
}

at::MemoryFormat convolution_format(const bridge::Launch& launch) {
  return ops::cuda_convolution_format({launch.op, launch.arguments});
}

bridge::Stack move_no_values(const bridge::Launch& launch,
                             c10::function_ref<bridge::Stack()> proceed) {
  if (launch.op.operator_name().getNamespace() == "c10d") return skip_collective(launch);
  TORCH_INTERNAL_ASSERT(launch.op.operator_name().name == "aten::resize_");
  return resize_without_copy(launch.arguments.front().toTensor().storage(), proceed);
}

}  // namespace torch_ampdev::observers

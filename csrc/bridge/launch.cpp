#include "bridge/launch.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/util/ScopeExit.h>

#include <atomic>
#include <span>

#include "ampdrv/fork_safe_mutex.h"
#include "bridge/aliases.h"
#include "runtime/allocator.h"
#include "runtime/identity.h"

namespace torch_ampdev::bridge {
namespace {

using Interceptors = std::vector<std::shared_ptr<const Interceptor>>;

std::atomic<bool> has_interceptors = false;
thread_local bool is_inside_launch = false;
Interceptors& interceptors = *new Interceptors;  // Leaked: ops may run after static destructors.

Stack pass_through(std::span<const Interceptors::value_type> chain, const Launch& launch) {
  if (chain.empty()) return launch.run();
  return (*chain.back())(launch,
                         [&] { return pass_through(chain.first(chain.size() - 1), launch); });
}

}  // namespace

Launch::Launch(const Arguments& call, const Effects& effects, c10::Device device, Body body)
    : op(call.op),
      arguments(call.values.vec()),
      stream(c10::impl::getDeviceGuardImpl(device.type())->getStream(device)),
      waits(effects.waits(call)),
      body(std::move(body)) {
  operands.reserve(arguments.size());
  for (size_t position = 0; position < arguments.size(); ++position) {
    const auto add = [&](const at::Tensor& tensor) {
      operands.push_back({call.schema_at(position).name(), tensor, effects.reads(call, position),
                          effects.writes(call, position)});
    };
    for_each_tensor(arguments[position], [&](const at::Tensor& tensor) {
      if (!is_any_sparse(tensor)) return add(tensor);
      std::ranges::for_each(sparse_parts(tensor), add);
    });
  }
}

void add_interceptor(std::shared_ptr<const Interceptor> interceptor) {
  const std::lock_guard lock(ampdrv::fork_safe_mutex<Launch>());
  interceptors.push_back(std::move(interceptor));
  has_interceptors = true;
}

void remove_interceptor(const std::shared_ptr<const Interceptor>& interceptor) {
  const std::lock_guard lock(ampdrv::fork_safe_mutex<Launch>());
  std::erase(interceptors, interceptor);
  has_interceptors = !interceptors.empty();
}

bool is_intercepted() {
  return has_interceptors.load(std::memory_order_relaxed) && !is_inside_launch;
}

Stack submit(const Launch& launch) {
  const auto chain = [] {
    const std::lock_guard lock(ampdrv::fork_safe_mutex<Launch>());
    return c10::SmallVector<Interceptors::value_type, 4>(interceptors.begin(), interceptors.end());
  }();
  const auto leave = c10::make_scope_exit(
      [was_inside = std::exchange(is_inside_launch, true)] { is_inside_launch = was_inside; });
  return pass_through({chain.data(), chain.size()}, launch);
}

void resize_storage(const c10::Storage& storage, size_t bytes) {
  if (!is_intercepted()) return runtime::resize_storage(storage, bytes);
  const at::Tensor whole = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(storage), c10::DispatchKeySet(runtime::identity().dense_key),
      caffe2::TypeMeta::Make<uint8_t>());
  whole.unsafeGetTensorImpl()->set_sizes_contiguous(static_cast<int64_t>(storage.nbytes()));
  const std::vector size{static_cast<int64_t>(bytes)};
  static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("aten::resize_", "");
  static const Effects& effects = *new Effects(op);
  submit({{op, Stack{whole, size, {}}}, effects, storage.device(), [=](const Arguments&) {
            runtime::resize_storage(storage, bytes);
            whole.unsafeGetTensorImpl()->set_sizes_contiguous(size);
            return Stack{whole};
          }});
}

}  // namespace torch_ampdev::bridge

#include <ATen/EmptyTensor.h>
#include <ATen/native/TensorFactories.h>

#include "ops/widen.h"
#include "runtime/allocator.h"
#include "runtime/devices.h"
#include "runtime/retyped.h"

namespace torch_ampdev::ops {
namespace {

using std::optional;

template <typename Allocate>
Tensor make_empty(optional<at::Layout> layout, optional<at::Device> device,
                  optional<bool> pin_memory, Allocate allocate) {
  TORCH_CHECK(c10::layout_or_default(layout) == at::kStrided, "Expected a strided layout");
  TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
  const c10::OptionalDeviceGuard guard(device);
  Tensor tensor = allocate(c10::DispatchKeySet(runtime::identity().dense_key));
  if (at::globalContext().deterministicAlgorithms() &&
      at::globalContext().deterministicFillUninitializedMemory()) {
    at::native::fill_empty_deterministic_(tensor);
  }
  return tensor;
}

Tensor make_contiguous(at::IntArrayRef size, optional<at::ScalarType> dtype,
                       optional<at::Layout> layout, optional<at::Device> device,
                       optional<bool> pin_memory, optional<at::MemoryFormat> format) {
  return make_empty(layout, device, pin_memory, [&](c10::DispatchKeySet keys) {
    return at::detail::empty_generic(size, runtime::device_allocator(), keys,
                                     c10::dtype_or_default(dtype), format);
  });
}

Tensor make_strided(at::IntArrayRef size, at::IntArrayRef stride, optional<at::ScalarType> dtype,
                    optional<at::Layout> layout, optional<at::Device> device,
                    optional<bool> pin_memory) {
  return make_empty(layout, device, pin_memory, [&](c10::DispatchKeySet keys) {
    return at::detail::empty_strided_generic(size, stride, runtime::device_allocator(), keys,
                                             c10::dtype_or_default(dtype));
  });
}

// It has no memory to alias, so it cannot cross the bridge.
Tensor efficient_zero_tensor(at::IntArrayRef size, optional<at::ScalarType> dtype,
                             optional<at::Layout>, optional<at::Device> device, optional<bool>) {
  at::native::ZeroTensorAllocator allocator(runtime::resolve_device(device ? device->index() : -1));
  const c10::DispatchKeySet keys({runtime::identity().dense_key, c10::DispatchKey::ZeroTensor});
  Tensor zeros =
      at::detail::empty_generic(size, &allocator, keys, c10::dtype_or_default(dtype), std::nullopt);
  zeros.storage().unsafeGetStorageImpl()->set_allocator(runtime::device_allocator());
  return zeros;
}

// CUDA looks at the dtype only if the triangle has an index.
Results indices_of_empty_triangle(const Call& call) {
  const auto type = call["dtype"].toOptional<at::ScalarType>().value_or(at::kLong);
  if (type == at::kLong || type == at::kInt) return kLeaveToAten;
  const Tensor indices = call.run_cpu_kernel(call.with({{"dtype", at::kLong}})).back().toTensor();
  return indices.numel() == 0 ? Results(Stack{indices.to(type)}) : kLeaveToAten;
}

// CUDA narrows and then copies, so its errors are narrow's.
void check_narrowing(const Tensor& self, int64_t dim, int64_t start, int64_t length) {
  if (!runtime::is_cuda_mode()) return;
  runtime::once_runtime_error([&] { self.narrow(dim, start, length); });
}

}  // namespace

AMPDEV_DEVICE_OPS(table) {
  table.add(structure, {"empty.memory_format"}, TORCH_FN(make_contiguous));
  table.add(structure, {"empty_strided"}, TORCH_FN(make_strided));
  table.add(structure, {"_efficientzerotensor"}, TORCH_FN(efficient_zero_tensor));
}

AMPDEV_HOST_KERNELS(table) {
  table.add(cuda_rule, {"arange.start_out"}, widen_to_float);  // The CPU would count in 16 bits.
  table.add(cuda_rule, {"tril_indices", "triu_indices"}, indices_of_empty_triangle);
  table.check(cuda_rule, {"narrow_copy.*"}, check_narrowing);
}

}  // namespace torch_ampdev::ops

// Ops that only move bytes. On a small contiguous tensor that takes less time than making its
// alias, so they stay on this side of the bridge. Anything else crosses it, bad arguments included.
#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/_local_scalar_dense_native.h>

#include <cstring>

#include "aten/device_ops.h"
#include "bridge/observers.h"
#include "bridge/unboxed.h"
#include "runtime/allocator.h"
#include "runtime/devices.h"
#include "runtime/identity.h"

namespace torch_ampdev::aten {
namespace {

// ATen would share a larger one among threads.
bool is_small_block(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != at::kStrided || tensor.is_nested() ||
      tensor.is_quantized() || tensor.is_conj() || tensor.is_neg() ||
      !(tensor.is_cpu() || runtime::is_ours(tensor.device()))) {
    return false;
  }
  const int64_t count = tensor.numel();
  const c10::Storage& storage = tensor.storage();
  return count > 0 && count < at::internal::GRAIN_SIZE && tensor.is_contiguous() &&
         storage.data() &&
         (tensor.storage_offset() + count) * tensor.itemsize() <= storage.nbytes();
}

bool may_skip_the_bridge() {
  runtime::mark_in_use();
  return !bridge::has_active_observer();
}

template <typename Op>
const bridge::UnboxedOp<typename Op::schema>& across_the_bridge() {
  static const auto* const op = new bridge::UnboxedOp<typename Op::schema>(
      c10::Dispatcher::singleton().findSchemaOrThrow(Op::name, Op::overload_name));
  return *op;
}

at::Scalar read_scalar(const at::Tensor& self) {
  return may_skip_the_bridge() && is_small_block(self)
             ? at::native::_local_scalar_dense_cpu(self)
             : across_the_bridge<at::_ops::_local_scalar_dense>()(self);
}

at::Tensor& zero_bytes(at::Tensor& self) {
  if (!may_skip_the_bridge() || !is_small_block(self))
    return across_the_bridge<at::_ops::zero_>()(self);
  std::memset(self.mutable_data_ptr(), 0, self.nbytes());
  return self;
}

at::Tensor& copy_bytes(at::Tensor& self, const at::Tensor& source, bool non_blocking) {
  if (source._is_zerotensor()) return self.zero_();  // It has no memory to alias.
  // ATen turns every true byte into a 1.
  if (self.dtype() != source.dtype() || self.dtype() == at::kBool || !may_skip_the_bridge() ||
      !is_small_block(self) || !is_small_block(source) || self.sizes() != source.sizes() ||
      self.is_alias_of(source)) {
    return across_the_bridge<at::_ops::copy_>()(self, source, non_blocking);
  }
  std::memmove(self.mutable_data_ptr(), source.const_data_ptr(), self.nbytes());
  return self;
}

// The result's shape, if the parts are small blocks that fit together.
std::optional<at::DimVector> joined_shape(const at::ITensorListRef& parts, int64_t dim) {
  if (parts.empty() || !is_small_block(parts.front())) return std::nullopt;
  const at::Tensor& first = parts.front();
  if (dim < -first.dim() || dim >= first.dim() || first.is_cpu() ||
      first.suggest_memory_format() != at::MemoryFormat::Contiguous) {
    return std::nullopt;
  }
  dim = at::maybe_wrap_dim(dim, first.dim());
  at::DimVector shape(first.sizes());
  int64_t length = 0;
  for (const at::Tensor& part : parts) {
    if (!is_small_block(part) || part.device() != first.device() || part.dtype() != first.dtype() ||
        part.dim() != first.dim()) {
      return std::nullopt;
    }
    length += shape[dim] = part.size(dim);
    if (!part.sizes().equals(shape)) return std::nullopt;
  }
  shape[dim] = length;
  return shape;
}

at::Tensor join_bytes(const at::ITensorListRef& parts, int64_t dim) {
  const auto shape = may_skip_the_bridge() ? joined_shape(parts, dim) : std::nullopt;
  if (!shape) return across_the_bridge<at::_ops::cat>()(parts, dim);
  const at::Tensor& first = parts.front();
  const c10::DeviceGuard guard(first.device());
  at::Tensor joined = at::detail::empty_generic(*shape, runtime::device_allocator(),
                                                c10::DispatchKeySet(runtime::identity().dense_key),
                                                first.scalar_type(), std::nullopt);
  const size_t rows =
      c10::multiply_integers(first.sizes().slice(0, at::maybe_wrap_dim(dim, first.dim())));
  const size_t stride = joined.nbytes() / rows;
  auto* target = static_cast<std::byte*>(joined.mutable_data_ptr());
  for (const at::Tensor& part : parts) {
    const size_t bytes = part.nbytes() / rows;
    const auto* source = static_cast<const std::byte*>(part.const_data_ptr());
    for (size_t row = 0; row < rows; ++row)
      std::memcpy(target + row * stride, source + row * bytes, bytes);
    target += bytes;
  }
  return joined;
}

}  // namespace

AMPDEV_DEVICE_OPS(ops) {
  ops.add("_local_scalar_dense", TORCH_FN(read_scalar));
  ops.add("zero_", TORCH_FN(zero_bytes));
  ops.add("copy_", TORCH_FN(copy_bytes));
  ops.add("cat", TORCH_FN(join_bytes));
}

}  // namespace torch_ampdev::aten

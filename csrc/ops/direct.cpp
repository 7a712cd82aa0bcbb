#include "ops/direct.h"

#include <ATen/EmptyTensor.h>
#include <ATen/record_function.h>

#include "runtime/allocator.h"

namespace torch_ampdev::ops {

bool may_skip_inner_ops() { return bridge::may_skip_launch() && !at::hasCallbacks(); }

[[gnu::flatten]] bool is_block(const Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != at::kStrided || tensor.is_nested() ||
      tensor.is_quantized() || tensor.is_conj() || tensor.is_neg() ||
      !(tensor.is_cpu() || runtime::is_ours(tensor.device()))) {
    return false;
  }
  const int64_t count = tensor.numel();
  const c10::Storage& storage = tensor.storage();
  return count > 0 && tensor.is_non_overlapping_and_dense() && storage.data() &&
         (tensor.storage_offset() + count) * tensor.itemsize() <= storage.nbytes();
}

bool are_laid_out_alike(const Tensor& a, const Tensor& b) {
  const at::IntArrayRef sizes = a.sizes(), strides = a.strides(), others = b.strides();
  if (sizes != b.sizes()) return false;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] != 1 && strides[dim] != others[dim]) return false;
  }
  return true;
}

Tensor new_block(at::IntArrayRef sizes, const at::TensorOptions& options) {
  const c10::DeviceGuard guard(options.device());
  return at::detail::empty_generic(sizes, runtime::device_allocator(),
                                   c10::DispatchKeySet(runtime::identity().dense_key),
                                   options.dtype().toScalarType(), std::nullopt);
}

Tensor new_block_like(const Tensor& block, at::ScalarType type) {
  const c10::DeviceGuard guard(block.device());
  return at::detail::empty_strided_generic(
      block.sizes(), block.strides(), runtime::device_allocator(),
      c10::DispatchKeySet(runtime::identity().dense_key), type);
}

Tensor new_block_beside(const Tensor& tensor, at::IntArrayRef sizes, at::ScalarType type) {
  if (tensor.is_cpu()) return at::detail::empty_cpu(sizes, type);
  return new_block(sizes, at::TensorOptions(tensor.device()).dtype(type));
}

std::shared_ptr<const bridge::BridgedOp> bridged_op(const std::string& name) {
  return std::make_shared<bridge::BridgedOp>(
      *c10::Dispatcher::singleton().findSchema(bridge::parse_op_name(name)));
}

}  // namespace torch_ampdev::ops

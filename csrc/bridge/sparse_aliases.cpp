#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <c10/core/DeviceGuard.h>

#include "bridge/aliases.h"

namespace torch_ampdev::bridge {
namespace {

at::SparseTensorImpl& coo_impl(const at::Tensor& tensor) {
  return *static_cast<at::SparseTensorImpl*>(tensor.unsafeGetTensorImpl());
}

at::SparseCsrTensorImpl& compressed_impl(const at::Tensor& tensor) {
  return *static_cast<at::SparseCsrTensorImpl*>(tensor.unsafeGetTensorImpl());
}

void fill_sparse(const at::Tensor& tensor, const at::Tensor& like, SparseParts parts) {
  if (!like.is_sparse()) {
    return compressed_impl(tensor).set_member_tensors(parts[0], parts[1], parts[2], like.sizes());
  }
  at::SparseTensorImpl& impl = coo_impl(tensor);
  const at::SparseTensorImpl& model = coo_impl(like);
  if (tensor.sizes() != like.sizes() || impl.sparse_dim() != model.sparse_dim() ||
      impl.dense_dim() != model.dense_dim()) {
    impl.raw_resize_(model.sparse_dim(), model.dense_dim(), like.sizes());
  }
  impl.indices_ = std::move(parts[0]);
  impl.values_ = std::move(parts[1]);
  impl.coalesced_ = model.coalesced();
}

at::Tensor make_sparse(const at::Tensor& like, SparseParts parts) {
  const c10::Device device = parts.back().device();
  const c10::DeviceGuard guard(device);  // A sparse tensor is born on the current device.
  const c10::DispatchKeySet keys(
      c10::computeDispatchKey(like.scalar_type(), like.layout(), device));
  const at::Tensor tensor = like.is_sparse()
                                ? at::detail::make_tensor<at::SparseTensorImpl>(keys, like.dtype())
                                : at::detail::make_tensor<at::SparseCsrTensorImpl>(
                                      keys, device, like.layout(), like.dtype());
  fill_sparse(tensor, like, std::move(parts));
  return tensor;
}

// Gives `convert` the tensor's own parts and not copies, so that it can tell who else holds them.
SparseParts convert_parts(const at::Tensor& tensor, const auto& convert) {
  if (tensor.is_sparse()) {
    return {convert(coo_impl(tensor).indices_), convert(coo_impl(tensor).values_)};
  }
  const at::SparseCsrTensorImpl& impl = compressed_impl(tensor);
  return {convert(impl.crow_indices_), convert(impl.col_indices_), convert(impl.values_)};
}

}  // namespace

SparseParts sparse_parts(const at::Tensor& tensor) {
  return convert_parts(tensor, std::identity());
}

at::Tensor Aliases::sparse_to_host(const at::Tensor& tensor, bool is_written) {
  SparseParts parts = convert_parts(tensor, [&](const at::Tensor& part) {
    sparse_parts_.push_back(part);
    return to_host(part, is_written);
  });
  if (auto* known = sparse_tensors_.find(&Pair<at::Tensor>::device, tensor)) {
    known->is_written |= is_written;
    return known->host;
  }
  return sparse_tensors_.add({tensor, make_sparse(tensor, std::move(parts)), is_written}).host;
}

at::Tensor Aliases::sparse_to_device(const at::Tensor& result) {
  if (auto* known = sparse_tensors_.find(&Pair<at::Tensor>::host, result)) return known->device;
  // The parts of a result that something else holds must look held too, so that they are copied.
  const SparseParts held = result.use_count() > 1 ? sparse_parts(result) : SparseParts();
  return make_sparse(result, convert_parts(result, std::bind_front(&Aliases::to_device, this)));
}

void Aliases::write_back_sparse(const at::Tensor& device, const at::Tensor& host) {
  fill_sparse(device, host, convert_parts(host, std::bind_front(&Aliases::to_device, this)));
}

}  // namespace torch_ampdev::bridge

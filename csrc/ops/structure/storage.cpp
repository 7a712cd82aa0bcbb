// Views, and the ops that change which memory a tensor refers to.
#include <ATen/NativeFunctions.h>
#include <ATen/native/Resize.h>

#include "bridge/launch.h"
#include "ops/prelude.h"
#include "runtime/allocator.h"

namespace torch_ampdev::ops {
namespace {

// Null strides mean contiguous, as everywhere in ATen.
void grow_storage_to_fit(const c10::Storage& storage, size_t item_size, int64_t offset,
                         at::IntArrayRef size, at::IntArrayRef stride) {
  at::detail::check_size_nonnegative(size);
  const size_t bytes = stride.data()
                           ? at::detail::computeStorageNbytes(size, stride, item_size, offset)
                           : at::detail::computeStorageNbytesContiguous(size, item_size, offset);
  const bool is_empty = std::ranges::find(size, 0) != size.end();
  if (!is_empty && bytes > storage.nbytes()) bridge::resize_storage(storage, bytes);
}

const Tensor& resize(const Tensor& self, at::IntArrayRef size,
                     std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(format != at::MemoryFormat::Preserve, "Unsupported memory format", *format);
  const auto old_bytes = static_cast<int64_t>(self.storage().nbytes());
  if (self.sizes() != size) {
    grow_storage_to_fit(self.storage(), self.itemsize(), self.storage_offset(), size, {});
    self.unsafeGetTensorImpl()->set_sizes_contiguous(size);
  }
  if (format) self.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  if (at::globalContext().deterministicAlgorithms() &&
      at::globalContext().deterministicFillUninitializedMemory()) {
    at::native::fill_resize_deterministic_(self, old_bytes);
  }
  return self;
}

Tensor& set_storage(Tensor& self, c10::Storage storage, int64_t offset, at::IntArrayRef size,
                    at::IntArrayRef stride) {
  at::native::checkSetStorage(self, storage, offset, size, stride);
  grow_storage_to_fit(storage, self.itemsize(), offset, size, stride);
  c10::TensorImpl& impl = *self.unsafeGetTensorImpl();
  stride.data() ? impl.set_sizes_and_strides(size, stride) : impl.set_sizes_contiguous(size);
  impl.set_storage_offset(offset);
  return self;
}

Tensor& set_whole_storage(Tensor& self, c10::Storage storage) {
  return at::native::set_(self, std::move(storage));
}

Tensor& set_empty(Tensor& self) {
  return set_storage(self, at::empty({0}, self.options()).storage(), 0, {0}, {});
}

void record_stream(Tensor& self, at::Stream stream) {
  runtime::device_allocator()->recordStream(self.storage().data_ptr(), stream);
}

// Whether `tensor.data = other` is allowed. Module.to() replaces each Parameter if it is not, which
// unties weights and strands optimizers. ATen's rule lists the backends by name.
bool has_compatible_shallow_copy_type(const Tensor& self, const Tensor& other) {
  const auto is_plain = [](const Tensor& tensor) {
    const auto keys = tensor.key_set();
    return (tensor.is_cpu() || runtime::is_ours(tensor.device())) &&
           (keys.has(c10::DispatchKey::Dense) || keys.has(c10::DispatchKey::Sparse) ||
            keys.has(c10::DispatchKey::SparseCsr));
  };
  return self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(other.key_set()) ||
         (is_plain(self) && is_plain(other) && self.layout() == other.layout());
}

}  // namespace

AMPDEV_DEVICE_OPS(table) {
  table.add(structure, {"resize_"}, TORCH_FN(resize));
  table.add(structure, {"set_"}, TORCH_FN(set_empty));
  table.add(structure, {"set_.source_Storage"}, TORCH_FN(set_whole_storage));
  table.add(structure, {"set_.source_Storage_storage_offset"}, TORCH_FN(set_storage));
  table.add(structure, {"set_.source_Tensor"}, TORCH_FN(at::native::set_tensor_));
  table.add(structure, {"is_set_to"}, TORCH_FN(at::native::is_set_to));
  table.add(structure, {"record_stream"}, TORCH_FN(record_stream));

  const runtime::Identity& identity = runtime::identity();
  table.add(structure, {"_has_compatible_shallow_copy_type"},
            TORCH_FN(has_compatible_shallow_copy_type),
            {identity.dense_key, identity.autograd_key, identity.sparse_key,
             identity.compressed_sparse_key});

  // ATen lists the views by backend, but its kernels work on any tensor.
  table.add(structure, {"view"}, TORCH_FN(at::native::view));
  table.add(structure, {"as_strided"}, TORCH_FN(at::native::as_strided_tensorimpl));
  table.add(structure, {"_reshape_alias"}, TORCH_FN(at::native::_reshape_alias));
  table.add(structure, {"unfold"}, TORCH_FN(at::native::unfold));
  table.add(structure, {"view_as_real"}, TORCH_FN(at::native::view_as_real));
  table.add(structure, {"view_as_complex"}, TORCH_FN(at::native::view_as_complex));
  table.add(structure, {"_nested_view_from_buffer"},
            TORCH_FN(at::native::_nested_view_from_buffer));
}

}  // namespace torch_ampdev::ops

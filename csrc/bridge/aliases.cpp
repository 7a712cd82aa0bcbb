#include "bridge/aliases.h"

#include <ranges>

#include "runtime/allocator.h"
#include "runtime/identity.h"

namespace torch_ampdev::bridge {
namespace {

const void* address_of(const at::Tensor& tensor) { return tensor.unsafeGetTensorImpl(); }
const void* address_of(const c10::Storage& storage) { return storage.unsafeGetStorageImpl(); }

using Borrowing = c10::MaybeOwnedTraits<at::Tensor>;

void copy_layout(const c10::TensorImpl& from, c10::TensorImpl& to) {
  const auto are_equal = [](at::IntArrayRef a, at::IntArrayRef b) {
    return std::ranges::equal(a, b, std::equal_to());  // A call to memcmp would take longer.
  };
  const at::IntArrayRef sizes = from.sizes(), strides = from.strides();
  const int64_t offset = from.storage_offset();
  if (offset != to.storage_offset() || !are_equal(sizes, to.sizes()) ||
      !are_equal(strides, to.strides())) {
    to.set_sizes_and_strides(sizes, strides, offset);
  }
}

at::Tensor shaped_like(const at::Tensor& like, at::Tensor view) {
  c10::TensorImpl& impl = *view.unsafeGetTensorImpl();
  copy_layout(*like.unsafeGetTensorImpl(), impl);
  if (like.is_conj()) impl._set_conj(true);
  if (like.is_neg()) impl._set_neg(true);
  // It takes part in type promotion as a Python scalar does.
  if (like.unsafeGetTensorImpl()->is_wrapped_number()) impl.set_wrapped_number(true);
  return view;
}

// Whether a result is an ordinary tensor that nothing else can see, by itself or by its storage.
bool is_fresh(const at::Tensor& result) {
  const c10::TensorImpl& impl = *result.unsafeGetTensorImpl();
  return result.is_uniquely_owned() && typeid(impl) == typeid(c10::TensorImpl) &&
         impl.autograd_meta() == nullptr && !impl._is_zerotensor() &&
         impl.allow_tensor_metadata_change() && is_unshared(result.storage());
}

// Saves making a second tensor and storage, and freeing the first.
void move_in_place(const at::Tensor& result, c10::Device device) {
  c10::TensorImpl& impl = *result.unsafeGetTensorImpl();
  c10::StorageImpl& storage = *result.storage().unsafeGetStorageImpl();
  storage.set_data_ptr_noswap(runtime::move_to_device(result.storage(), device, /*may_take=*/true));
  storage.set_allocator(runtime::device_allocator());
  storage.set_resizable(true);
  impl.set_storage_keep_dtype(result.storage());
  impl._change_backend_component_keys(device);
}

void release_storage(void* storage) {
  c10::raw::intrusive_ptr::decref(static_cast<c10::StorageImpl*>(storage));
}

void check_is_dense(const at::Tensor& tensor) {
  TORCH_CHECK_NOT_IMPLEMENTED(
      tensor.layout() == at::kStrided && !tensor.is_quantized() && !tensor.is_nested(),
      runtime::identity().name, " cannot run this op on a tensor of type ", tensor.toString(),
      ". Run that part of the program on the CPU.");
}

// A storage can be shrunk under its tensors, as FSDP does. The CPU's kernels would read past it.
void check_is_in_storage(const at::Tensor& tensor, const c10::Storage& storage) {
  if (tensor.numel() == 0) return;
  const at::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  int64_t last = tensor.storage_offset();
  for (size_t dim = 0; dim < sizes.size(); ++dim) last += (sizes[dim] - 1) * strides[dim];
  const size_t needed = (last + 1) * tensor.itemsize();
  TORCH_CHECK(storage.data() && needed <= storage.nbytes(), "A tensor of shape ", tensor.sizes(),
              " needs ", needed, " bytes, but its storage has been freed or shrunk. ",
              "Resize the storage before using the tensor.");
}

}  // namespace

bool was_on_cpu(const at::Tensor& argument) {
  return argument.has_storage() && argument.storage().data_ptr().get_deleter() != &release_storage;
}

template <typename T>
Aliases::Pair<T>* Aliases::Pairs<T>::find(T Pair<T>::* side, const T& wanted) {
  constexpr size_t kShortList = 16;
  if (items.size() > kShortList) return find_by_index(side, wanted);
  for (Pair<T>& pair : items) {
    if (address_of(pair.*side) == address_of(wanted)) return &pair;
  }
  return nullptr;
}

template <typename T>
[[gnu::noinline]] Aliases::Pair<T>* Aliases::Pairs<T>::find_by_index(T Pair<T>::* side,
                                                                     const T& wanted) {
  if (!index_) index_ = std::make_unique<ska::flat_hash_map<const void*, size_t>>();
  for (; indexed_ < items.size(); ++indexed_) {
    index_->emplace(address_of(items[indexed_].device), indexed_);
    index_->emplace(address_of(items[indexed_].host), indexed_);
  }
  const auto found = index_->find(address_of(wanted));
  if (found == index_->end()) return nullptr;
  Pair<T>& pair = items[found->second];
  return address_of(pair.*side) == address_of(wanted) ? &pair : nullptr;
}

template class Aliases::Pairs<at::Tensor>;

[[gnu::flatten]] Aliases::~Aliases() {
  // In reverse, so that the next op's first argument gets this one's shell, and often its shape.
  for (Pair<at::Tensor>& pair : std::views::reverse(tensors_.items)) {
    Borrowing::destroyBorrow(pair.device);
    spares_.recycle(std::move(pair.host));
  }
  for (Pair<c10::Storage>& pair : storages_.items) spares_.recycle(std::move(pair.host));
}

[[gnu::flatten]] at::Tensor Aliases::to_host(const at::Tensor& tensor, bool is_written) {
  if (!tensor.defined() || !runtime::is_ours(tensor.device())) return tensor;
  if (is_any_sparse(tensor)) return sparse_to_host(tensor, is_written);
  check_is_dense(tensor);
  const c10::Storage& storage = host_storage(tensor.storage(), is_written);
  if (auto* known = tensors_.find(&Pair<at::Tensor>::device, tensor)) {
    known->is_written |= is_written;
    return known->host;
  }
  check_is_in_storage(tensor, storage);
  Pair<at::Tensor>& pair = tensors_.add(
      {{}, shaped_like(tensor, spares_.make_tensor(storage, tensor.dtype())), is_written});
  pair.device = Borrowing::createBorrow(tensor);
  return pair.host;
}

const c10::Storage& Aliases::host_storage(const c10::Storage& storage, bool is_written) {
  // Asking for mutable data ends copy-on-write sharing, and may move the memory.
  void* data = is_written ? storage.mutable_data() : const_cast<void*>(storage.data());
  const auto alias_data = [&] {
    c10::raw::intrusive_ptr::incref(storage.unsafeGetStorageImpl());
    return c10::DataPtr(data, storage.unsafeGetStorageImpl(), &release_storage, c10::kCPU);
  };
  if (auto* known = storages_.find(&Pair<c10::Storage>::device, storage)) {
    if (known->host.data() != data) known->host.set_data_ptr_noswap(alias_data());
    known->is_written |= is_written;
    return known->host;
  }
  c10::Storage host = spares_.make_storage(alias_data(), storage.nbytes(), storage.resizable());
  return storages_.add({storage, std::move(host), is_written}).host;
}

c10::Storage Aliases::device_storage(const at::Tensor& host, bool may_take) {
  const c10::Storage& storage = host.storage();
  if (auto* known = storages_.find(&Pair<c10::Storage>::host, storage)) return known->device;
  c10::Storage moved(c10::Storage::use_byte_size_t(), storage.nbytes(),
                     runtime::move_to_device(storage, device_, may_take && storage.unique()),
                     runtime::device_allocator(), /*resizable=*/true);
  return storages_.add({std::move(moved), storage, false}).device;
}

void Aliases::write_back() {
  for (auto& [device, host, is_written] : storages_.items) {
    if (host.data_ptr().get_deleter() == &release_storage) continue;
    device.set_data_ptr_noswap(runtime::move_to_device(host, device.device(), /*may_take=*/true));
    device.set_nbytes(host.nbytes());
  }
  for (auto& [device, host, is_written] : tensors_.items) {
    if (!is_written) continue;
    c10::TensorImpl& impl = *device.unsafeGetTensorImpl();
    const auto* known = storages_.find(&Pair<c10::Storage>::host, host.storage());
    if (!known || !known->device.is_alias_of(device.storage())) {
      impl.set_storage_keep_dtype(device_storage(host, /*may_take=*/true));
    }
    copy_layout(*host.unsafeGetTensorImpl(), impl);
    if (device.is_conj() != host.is_conj()) impl._set_conj(host.is_conj());
  }
  for (const auto& [device, host, is_written] : sparse_tensors_.items) {
    if (is_written) write_back_sparse(device, host);
  }
}

at::Tensor Aliases::to_device(const at::Tensor& result) {
  if (!result.defined() || !result.is_cpu()) return result;
  if (auto* known = tensors_.find(&Pair<at::Tensor>::host, result)) return known->device;
  if (is_any_sparse(result)) return sparse_to_device(result);
  check_is_dense(result);
  if (is_fresh(result)) {
    move_in_place(result, device_);
    return result;
  }
  return shaped_like(result,
                     at::detail::make_tensor<c10::TensorImpl>(
                         device_storage(result, /*may_take=*/result.use_count() == 1),
                         c10::DispatchKeySet(runtime::identity().dense_key), result.dtype()));
}

}  // namespace torch_ampdev::bridge

#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>
#include <c10/util/flat_hash_map.h>

#include <memory>
#include <utility>
#include <vector>

#include "bridge/spares.h"

namespace torch_ampdev::bridge {

// The CPU aliases of one call's device tensors. Tensors that share a storage get aliases that share
// one, so ATen's overlap checks see what they would see on the CPU. An alias keeps its memory
// alive.
class Aliases {
 public:
  explicit Aliases(c10::Device device) : device_(device) {}
  Aliases(const Aliases&) = delete;
  ~Aliases();

  // A tensor that is not on one of our devices is its own alias. `tensor` must outlive this object.
  at::Tensor to_host(const at::Tensor& tensor, bool is_written);

  // A kernel may resize or restride what it writes to. This does the same to the device's tensors.
  void write_back();

  // For a result: the argument that it is, a view of an argument, or a tensor that takes over its
  // memory, which is `result` itself if nothing else can see it. Memory that anything else still
  // refers to is copied instead.
  at::Tensor to_device(const at::Tensor& result);

 private:
  template <typename T>
  struct Pair {
    T device;
    T host;
    bool is_written;
  };

  // Finds the pair whose `side` is `wanted`. The pointer is good until the next pair is added.
  template <typename T>
  class Pairs {
   public:
    Pair<T>* find(T Pair<T>::* side, const T& wanted);
    Pair<T>& add(Pair<T>&& pair) { return items.emplace_back(std::move(pair)); }

    c10::SmallVector<Pair<T>, 6> items;

   private:
    Pair<T>* find_by_index(T Pair<T>::* side, const T& wanted);

    // Each pair's position, under the addresses of both its sides. Only a long list has it.
    std::unique_ptr<ska::flat_hash_map<const void*, size_t>> index_;
    size_t indexed_ = 0;
  };

  // A sparse tensor crosses as its indices and values.
  at::Tensor sparse_to_host(const at::Tensor& tensor, bool is_written);
  at::Tensor sparse_to_device(const at::Tensor& result);
  void write_back_sparse(const at::Tensor& device, const at::Tensor& host);

  // The reference is good until the next storage is added.
  const c10::Storage& host_storage(const c10::Storage& storage, bool is_written);
  c10::Storage device_storage(const at::Tensor& host, bool may_take);

  c10::Device device_;
  Spares& spares_ = Spares::of_this_thread();
  Pairs<at::Tensor> tensors_;  // The device's are borrowed: a new reference may take the GIL.
  Pairs<c10::Storage> storages_;
  Pairs<at::Tensor> sparse_tensors_;
  std::vector<at::Tensor> sparse_parts_;  // Which their tensors may let go of.
};

inline bool is_any_sparse(const at::Tensor& tensor) {
  return tensor.is_sparse() || tensor.unsafeGetTensorImpl()->is_sparse_compressed();
}

// The dense tensors that a sparse one of any layout is made of, with its values last.
using SparseParts = c10::SmallVector<at::Tensor, 3>;
SparseParts sparse_parts(const at::Tensor& tensor);

// Whether a host kernel's argument is the caller's own CPU tensor, and no alias of the device's.
bool was_on_cpu(const at::Tensor& argument);

}  // namespace torch_ampdev::bridge

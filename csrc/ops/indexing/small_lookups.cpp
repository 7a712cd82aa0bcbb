// A small embedding's lookup, without the three ops that ATen makes of it.
#include <ATen/ops/embedding_native.h>

#include <cstring>
#include <span>

#include "ops/direct.h"

namespace torch_ampdev::ops {
namespace {

std::span<const int64_t> rows_named_by(const Tensor& indices) {
  return {indices.const_data_ptr<int64_t>(), static_cast<size_t>(indices.numel())};
}

bool is_small_lookup(const Tensor& table, const Tensor& indices) {
  return may_skip_inner_ops() && !table.is_cpu() && format_of(table.scalar_type()) &&
         table.dim() == 2 && is_block(table) && table.is_contiguous() &&
         indices.dtype() == at::kLong && indices.layout() == at::kStrided && !indices.is_nested() &&
         indices.device() == table.device() &&
         indices.numel() * table.size(1) < at::internal::GRAIN_SIZE;
}

bool has_rows_of(const Tensor& table, const Tensor& indices) {
  return is_block(indices) && indices.is_contiguous() &&
         std::ranges::all_of(rows_named_by(indices),
                             [&](int64_t row) { return row >= 0 && row < table.size(0); });
}

Tensor look_up_directly(const Tensor& table, const Tensor& indices, c10::SymInt padding,
                        bool scales_gradient, bool is_sparse) {
  if (!is_small_lookup(table, indices)) {
    return at::native::embedding_symint(table, indices, padding, scales_gradient, is_sparse);
  }
  at::DimVector sizes(indices.sizes());
  sizes.push_back(table.size(1));
  // As in ATen, a batch of tokens that was cut from longer rows is copied.
  const Tensor flat = indices.is_contiguous() || indices.dim() == 1 ? indices : indices.reshape(-1);
  if (!has_rows_of(table, flat)) {
    Tensor found = table.index_select(0, flat.dim() == 1 ? flat : flat.view(-1));
    return indices.dim() == 1 ? found : found.view(sizes);
  }
  Tensor found = new_block(sizes, table.options());
  const size_t bytes = table.size(1) * table.itemsize();
  auto* target = static_cast<std::byte*>(found.mutable_data_ptr());
  for (const int64_t row : rows_named_by(flat)) {
    std::memcpy(target, static_cast<const std::byte*>(table.const_data_ptr()) + row * bytes, bytes);
    target += bytes;
  }
  note_write<at::_ops::index_select>(found);
  return found;
}

}  // namespace

AMPDEV_DEVICE_OPS(table) { table.add(speed, {"embedding"}, TORCH_FN(look_up_directly)); }

}  // namespace torch_ampdev::ops

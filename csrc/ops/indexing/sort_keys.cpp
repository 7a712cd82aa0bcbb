#include "ops/indexing/sort_keys.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <bit>

#include "ops/prelude.h"

namespace torch_ampdev::ops {
namespace {

template <typename T>
int64_t ascending_key(T value) {
  if constexpr (std::is_integral_v<T>) {
    return value;
  } else {
    const auto bits = std::bit_cast<int64_t>(static_cast<double>(value));
    return value != value ? INT64_MAX : bits < 0 ? bits ^ INT64_MAX : bits;
  }
}

// Each slot has a rank in its high byte and a place in its low one. Slots of equal rank are
// exchanged in the runs that go up, and stay in those that go down.
void run_bitonic_network(std::array<uint16_t, kBitonicSlots>& slots) {
  for (int size = 2; size <= kBitonicSlots; size *= 2) {
    for (int stride = size / 2; stride > 0; stride /= 2) {
      for (int pair = 0; pair < kBitonicSlots / 2; ++pair) {
        const int low = 2 * pair - (pair & (stride - 1));
        const uint16_t a = slots[low], b = slots[low + stride];
        const bool exchanges = (a >> 8 < b >> 8) == ((low & size) != 0);
        slots[low] = exchanges ? b : a;
        slots[low + stride] = exchanges ? a : b;
      }
    }
  }
}

void sort_few_positions(SortKeys keys, std::span<int64_t> positions, bool is_stable) {
  const size_t count = positions.size();
  std::array<int64_t, kBitonicSlots> given, few_keys;
  for (size_t i = 0; i < count; ++i) few_keys[i] = keys[given[i] = positions[i]];
  std::array<uint16_t, kBitonicSlots> slots;
  slots.fill(UINT16_MAX);
  std::array<uint8_t, kBitonicSlots> taken{};
  bool has_ties = false;
  for (size_t i = 0; i < count; ++i) {
    int rank = 0;
    for (size_t j = 0; j < count; ++j) rank += few_keys[j] < few_keys[i];
    has_ties |= taken[rank] > 0;
    positions[rank + taken[rank]++] = given[i];
    slots[i] = rank << 8 | i;
  }
  if (is_stable || !has_ties) return;
  run_bitonic_network(slots);
  for (size_t i = 0; i < count; ++i) positions[i] = given[slots[i] & 0xff];
}

}  // namespace

bool has_sort_keys(const Tensor& values) {
  const at::ScalarType type = values.scalar_type();
  return values.dim() > 0 && values.numel() > 0 && !c10::isBarebonesUnsignedType(type) &&
         (format_of(type) || at::isIntegralType(type, /*includeBool=*/true));
}

void for_each_slice(const Tensor& values, int64_t dim, bool descending, const Tensor& positions,
                    SliceVisitor visit) {
  const bool is_last = at::maybe_wrap_dim(dim, values.dim()) == values.dim() - 1;
  const Tensor rows = (is_last ? values : values.transpose(dim, -1)).contiguous();
  const Tensor target = is_last ? positions : positions.transpose(dim, -1);
  const Tensor chosen = target.contiguous();
  int64_t* const data = chosen.mutable_data_ptr<int64_t>();
  const int64_t length = rows.size(-1), count = chosen.size(-1), flip = descending ? -1 : 0;
  const int64_t grain = at::divup(at::internal::GRAIN_SIZE / 4, length);
  at::parallel_for(0, rows.numel() / length, grain, [&](int64_t begin, int64_t end) {
    std::vector<int64_t> keys(length);
    for (int64_t row = begin; row < end; ++row) {
      AT_DISPATCH_ALL_TYPES_AND3(
          at::kBool, at::kHalf, at::kBFloat16, rows.scalar_type(), "sort", [&] {
            const scalar_t* const first = rows.const_data_ptr<scalar_t>() + row * length;
            for (int64_t i = 0; i < length; ++i) {
              keys[i] = ascending_key(c10::load(first + i)) ^ flip;
            }
          });
      visit(keys, std::span(data + row * count, count));
    }
  });
  if (!chosen.is_same(target)) target.copy_(chosen);
}

Tensor pick_from_slices(const Tensor& values, int64_t dim, bool descending, int64_t count,
                        SliceVisitor visit) {
  at::DimVector sizes(values.sizes());
  sizes[at::maybe_wrap_dim(dim, values.dim())] = count;
  const Tensor positions = at::empty(sizes, at::kLong);
  for_each_slice(values, dim, descending, positions, visit);
  return positions;
}

void merge_zeros(SortKeys keys, const Tensor& values, bool descending) {
  if (!values.is_floating_point()) return;
  const int64_t flip = descending ? -1 : 0;
  std::ranges::replace(keys, ascending_key(-0.0) ^ flip, ascending_key(0.0) ^ flip);
}

void sort_positions(SortKeys keys, std::span<int64_t> positions, bool is_stable) {
  if (std::ssize(positions) <= kBitonicSlots) return sort_few_positions(keys, positions, is_stable);
  std::ranges::stable_sort(positions, {}, [&](int64_t position) { return keys[position]; });
}

}  // namespace torch_ampdev::ops

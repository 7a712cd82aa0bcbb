// Products with 4-bit weights, which are stored in the order that a tensor core's lanes read them.
#include <ATen/Parallel.h>

#include "ampdrv/models.h"
#include "kernels/integer.h"
#include "ops/matmul/matmul.h"
#include "ops/prelude.h"

namespace torch_ampdev::ops {
namespace {

constexpr int64_t kInt4TileRows = 8, kInt4TileColumns = 16, kInt4Lanes = 32;

// Packed weights are int32 words of shape (row tile, group of column tiles, lane, pair of tiles).
// Four lanes share a row, and each word has eight of a pair's 32 columns, taken two at a time.
struct Int4Layout {
  int64_t columns;
  int64_t pairs_in_a_group;

  int64_t word_of(int64_t row, int64_t column) const {
    const int64_t pair = column / 32, groups = columns / 32 / pairs_in_a_group;
    const int64_t lane = row % kInt4TileRows * 4 + column / 2 % 4;
    const int64_t group = row / kInt4TileRows * groups + pair / pairs_in_a_group;
    return (group * kInt4Lanes + lane) * pairs_in_a_group + pair % pairs_in_a_group;
  }

  // Even columns fill the word's low half.
  static int shift_of(int64_t column) { return column % 2 * 16 + column % 32 / 8 * 4; }
};

Int4Layout checked_int4_layout(int64_t columns, int64_t inner_tiles) {
  TORCH_CHECK(ampdrv::current_model().major >= 8,
              "int4pack weights need compute capability 8.0, which this card lacks");
  TORCH_CHECK(inner_tiles == 2 || inner_tiles == 4 || inner_tiles == 8,
              "innerKTiles must be 2, 4 or 8, but is ", inner_tiles);
  TORCH_CHECK(columns > 0 && columns % (inner_tiles * kInt4TileColumns) == 0,
              "The inner dimension must be a positive multiple of innerKTiles * 16 = ",
              inner_tiles * kInt4TileColumns, ", but is ", columns);
  return {columns, inner_tiles / 2};
}

void check_int4_operand(const char* name, const Tensor& tensor, at::ScalarType type, int64_t dims) {
  TORCH_CHECK(tensor.scalar_type() == type && tensor.dim() == dims && tensor.is_contiguous(), name,
              " must be a contiguous ", type, " tensor of ", dims, " dimensions, but is ",
              tensor.scalar_type(), " of shape ", tensor.sizes(), " and strides ",
              tensor.strides());
}

// Each of the bytes has an even column in its high half, and the next column in its low half.
Tensor pack_int4(const Tensor& bytes, int64_t inner_tiles) {
  check_int4_operand("The weight", bytes, at::kByte, 2);
  const Int4Layout layout = checked_int4_layout(bytes.size(1) * 2, inner_tiles);
  const Tensor packed =
      at::zeros({kernels::round_up(bytes.size(0), kInt4TileRows) / kInt4TileRows,
                 layout.columns / (inner_tiles * kInt4TileColumns), kInt4Lanes, inner_tiles / 2},
                at::kInt);
  auto* words = static_cast<uint32_t*>(packed.mutable_data_ptr());
  const uint8_t* values = bytes.const_data_ptr<uint8_t>();
  for (int64_t row = 0; row < bytes.size(0); ++row) {
    for (int64_t column = 0; column < layout.columns; column += 2, ++values) {
      const uint32_t both = *values >> 4 | (*values & 15) << 16;
      words[layout.word_of(row, column)] |= both << layout.shift_of(column);
    }
  }
  return packed;
}

Tensor multiply_by_int4(const Tensor& input, const Tensor& packed, int64_t group_size,
                        const Tensor& scales_and_zeros) {
  check_int4_operand("The input", input, at::kBFloat16, 2);
  check_int4_operand("The packed weight", packed, at::kInt, 4);
  check_int4_operand("qScaleAndZeros", scales_and_zeros, at::kBFloat16, 3);
  const int64_t rows = packed.size(0) * kInt4TileRows, columns = input.size(1);
  const Int4Layout layout = checked_int4_layout(columns, packed.size(3) * 2);
  TORCH_CHECK(packed.size(1) * packed.size(3) * 32 == columns && packed.size(2) == kInt4Lanes,
              "A packed weight of shape ", packed.sizes(), " does not fit an input of shape ",
              input.sizes(), ". Pack it with _convert_weight_to_int4pack on this device.");
  TORCH_CHECK(
      std::ranges::count(std::array{32, 64, 128, 256}, group_size) > 0 && columns % group_size == 0,
      "qGroupSize must be 32, 64, 128 or 256 and divide ", columns, ", but is ", group_size);
  const std::array<int64_t, 3> wanted = {columns / group_size, rows, 2};
  TORCH_CHECK(scales_and_zeros.sizes().equals(wanted), "qScaleAndZeros must have shape ",
              at::IntArrayRef(wanted), ", but has ", scales_and_zeros.sizes());

  const Tensor weight = input.new_empty({rows, columns});
  auto* values = weight.mutable_data_ptr<at::BFloat16>();
  const auto* words = static_cast<const uint32_t*>(packed.const_data_ptr());
  const auto* factors = scales_and_zeros.const_data_ptr<at::BFloat16>();
  at::parallel_for(0, rows, kInt4TileRows, [&](int64_t first, int64_t end) {
    for (int64_t row = first; row < end; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        const int level = words[layout.word_of(row, column)] >> layout.shift_of(column) & 15;
        const at::BFloat16* pair = factors + (column / group_size * rows + row) * 2;
        // The product is exact in fp32, so this rounds as CUDA's fused multiply-add in bf16 does.
        values[row * columns + column] = static_cast<float>(level - 8) * pair[0] + pair[1];
      }
    }
  });
  const Tensor result = input.new_empty({input.size(0), rows});
  multiply_into(result, input, weight.t());
  return result;
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.add(cuda_only, {"_convert_weight_to_int4pack"}, pack_int4);
  table.add(cuda_only, {"_weight_int4pack_mm"}, multiply_by_int4);
}

}  // namespace torch_ampdev::ops

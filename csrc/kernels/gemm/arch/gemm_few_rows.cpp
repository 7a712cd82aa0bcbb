// Products whose a has only a few rows, as in GEMV. They spend their time reading b, so b is read
// once, in place, in the direction in which it is contiguous.

#include <algorithm>

#include "kernels/arch/elements.h"
#include "kernels/gemm/arch/fp8_as_fp16.h"
#include "kernels/gemm/arch/gemm_output.h"
#include "kernels/gemm/arch/gemm_pack.h"
#include "kernels/integer.h"
#include "kernels/table.h"

namespace torch_ampdev::kernels::AMPDEV_ISA {
namespace {

// One slice of k. a is widened, and its rows are padded with zeros to whole vectors, or groups.
template <typename T>
struct Slice {
  int64_t depth;
  int64_t columns;
  const float* a;
  int64_t a_stride;
  const T* b;
  int64_t b_stride;  // In the direction that is not contiguous.
  float* sums;
  int64_t sums_stride;
};

// A run is a contiguous row or column of b. Several are read side by side. They lie far apart, and
// each is followed by its neighbour in memory, which gives the hardware long streams to prefetch.
template <typename T>
struct Runs {
  const T* data;
  int64_t stride;
  int64_t length;
};

constexpr int64_t kChunk = 256;

// Converts up to kChunk FP8 values of each run to fp16 in `staged`, padded with zeros to whole
// groups. Returns false if that lost a NaN.
template <int Count, bool KeepsNan, typename T>
[[gnu::flatten, gnu::noinline]] bool stage(const Runs<T> runs, int64_t neighbour, Fp16* staged) {
  NanDetector detector;
  for (int run = 0; run < Count; ++run, staged += kChunk) {
    const T* source = runs.data + run * runs.stride;
    const auto stage_group = [&](int64_t first, int64_t count) {
      Codes codes = {};
      std::memcpy(&codes, source + first, count);
      detector.inspect(codes);
      split_as_fp16<T, KeepsNan>(codes, staged + first);
    };
    // The hardware prefetcher does not keep up with runs that are read a chunk at a time.
    unroll<kChunk / kCacheLineBytes>(
        [&](int line) { __builtin_prefetch(source + neighbour + line * kCacheLineBytes, 0, 2); });
    if (runs.length == kChunk) {
      unroll<kChunk / kSplitGroup>([&](int i) { stage_group(i * kSplitGroup, kSplitGroup); });
      continue;
    }
    int64_t first = 0;
    for (; first + kSplitGroup <= runs.length; first += kSplitGroup)
      stage_group(first, kSplitGroup);
    if (first < runs.length) stage_group(first, runs.length - first);
  }
  return KeepsNan || std::is_same_v<T, E5m2> || !detector.found();
}

// Calls use(chunk, its offset in the runs) for each chunk. An FP8 chunk is first converted to fp16,
// with its groups split.
template <int Count, typename T, typename Use>
void for_each_chunk(const Runs<T> runs, int64_t neighbour, const Use& use) {
  if constexpr (sizeof(T) > 1) {
    use(runs, 0);
  } else {
    alignas(kCacheLineBytes) Fp16 staged[Count * kChunk];
    for (int64_t first = 0; first < runs.length; first += kChunk) {
      const Runs<T> part = {runs.data + first, runs.stride, std::min(kChunk, runs.length - first)};
      if (!stage<Count, false>(part, neighbour, staged))
        stage<Count, true>(part, neighbour, staged);
      use(Runs<Fp16>{staged, kChunk, round_up(part.length, kSplitGroup)}, first);
    }
  }
}

// Puts each group of values in the order of a split, or with `undoes`, back in its own.
void reorder_groups(float* values, int64_t count, bool undoes) {
  constexpr auto even = [](int lane) { return 2 * lane; };
  constexpr auto odd = [](int lane) { return 2 * lane + 1; };
  constexpr auto low = [](int lane) { return lane / 2 + lane % 2 * kLanes; };
  constexpr auto high = [](int lane) { return (kLanes + lane) / 2 + lane % 2 * kLanes; };
  for (float* group = values; group < values + count; group += kSplitGroup) {
    Floats before[4];
    unroll<4>([&](int i) { before[i] = load(group + i * kLanes); });
    unroll<2>([&](int half) {
      if (undoes) {
        store(group + 2 * half * kLanes, shuffle<low>(before[half], before[half + 2]));
        store(group + (2 * half + 1) * kLanes, shuffle<high>(before[half], before[half + 2]));
      } else {
        store(group + half * kLanes, shuffle<even>(before[2 * half], before[2 * half + 1]));
        store(group + (half + 2) * kLanes, shuffle<odd>(before[2 * half], before[2 * half + 1]));
      }
    });
  }
}

// Adds each row's products with each run to the lanes of `totals`.
template <int Rows, int Columns, typename T>
[[gnu::flatten]] inline void add_products(const float* a, int64_t a_stride, const Runs<T> b,
                                          Floats (&totals)[Rows][Columns]) {
  Floats dots[Rows][Columns];
  unroll<Rows * Columns>([&](int i) { dots[i / Columns][i % Columns] = Floats{}; });
  const auto step = [&](int64_t k, int64_t available) {
    unroll<Columns>([&](int column) {
      const Floats b_values = load_up_to(b.data + column * b.stride + k, available);
      unroll<Rows>([&](int row) {
        dots[row][column] = multiply_add(load(a + row * a_stride + k), b_values, dots[row][column]);
      });
    });
  };
  const int64_t whole = b.length / kLanes * kLanes;
  if (whole < b.length) step(whole, b.length - whole);
  for (int64_t k = 0; k < whole; k += kLanes) step(k, kLanes);
  unroll<Rows * Columns>(
      [&](int i) { totals[i / Columns][i % Columns] += dots[i / Columns][i % Columns]; });
}

// The same for FP8, whose conversion runs on the execution ports that the multiply-adds leave idle.
// a's groups are split too. Returns false, and adds nothing, if that lost a NaN.
template <bool KeepsNan, int Rows, int Columns, typename T>
[[gnu::flatten, gnu::noinline]] bool add_fp8_products(const float* a, int64_t a_stride,
                                                      const Runs<T> b,
                                                      Floats (&totals)[Rows][Columns]) {
  NanDetector detector;
  // Each group is converted a turn before it is multiplied, so that no load waits for a store.
  alignas(kCacheLineBytes) Fp16 staged[2][Columns * kSplitGroup];
  Fp16 *filling = staged[0], *ready = staged[1];
  const auto convert = [&](const T* source, int64_t stride) {
    unroll<Columns>([&](int column) {
      Codes codes;
      std::memcpy(&codes, source + column * stride, sizeof(codes));
      if (std::is_same_v<T, E4m3>) detector.inspect(codes);
      split_as_fp16<T, KeepsNan>(codes, filling + column * kSplitGroup);
    });
  };
  const auto multiply = [&](Floats(&dots)[Rows][Columns]) {
    unroll<kSplitGroup / kLanes * Columns>([&](int i) {
      const int column = i % Columns, k = i / Columns * kLanes;
      const Floats b_values = load(ready + column * kSplitGroup + k);
      unroll<Rows>([&](int row) {
        dots[row][column] = multiply_add(load(a + row * a_stride + k), b_values, dots[row][column]);
      });
    });
    a += kSplitGroup;
  };

  const int64_t whole = b.length / kSplitGroup, turns = divide_up(b.length, kSplitGroup);
  T rest[Columns][kSplitGroup];
  for (int column = 0; column < Columns && whole < turns; ++column) {
    const T* run = b.data + column * b.stride;
    std::fill(std::copy(run + whole * kSplitGroup, run + b.length, rest[column]),
              std::end(rest[column]), T{});
  }
  Floats dots[Rows][Columns];
  unroll<Rows * Columns>([&](int i) { dots[i / Columns][i % Columns] = Floats{}; });
  for (int64_t turn = 0; turn <= turns; ++turn, std::swap(filling, ready)) {
    if (turn < whole) [[likely]] {
      const T* source = b.data + turn * kSplitGroup;
      // Few runs are too few streams for the hardware prefetcher.
      for (int column = 0; column < Columns && Columns <= 3; ++column) {
        __builtin_prefetch(source + column * b.stride + 16 * kCacheLineBytes);
      }
      convert(source, b.stride);
    } else if (turn < turns) {
      convert(rest[0], kSplitGroup);
    }
    if (turn > 0) [[likely]]
      multiply(dots);
  }
  if (!KeepsNan && detector.found()) return false;
#pragma GCC unroll 12
  for (int i = 0; i < Rows * Columns; ++i) {
    totals[i / Columns][i % Columns] += dots[i / Columns][i % Columns];
  }
  return true;
}

// Adds the dot products of every row with Columns columns of b, which lie `spacing` apart.
template <int Rows, int Columns, typename T>
[[gnu::flatten]] void add_dots(const Slice<T>& slice, int64_t first_column, int64_t spacing) {
  Floats totals[Rows][Columns];
  unroll<Rows * Columns>([&](int i) { totals[i / Columns][i % Columns] = Floats{}; });
  const Runs<T> runs = {slice.b + first_column * slice.b_stride, spacing * slice.b_stride,
                        slice.depth};
  if constexpr (sizeof(T) > 1) {
    add_products(slice.a, slice.a_stride, runs, totals);
  } else if (!add_fp8_products<false>(slice.a, slice.a_stride, runs, totals)) {
    if constexpr (std::is_same_v<T, E4m3>)
      add_fp8_products<true>(slice.a, slice.a_stride, runs, totals);
  }
  unroll<Rows>([&](int row) {
    float* sums = slice.sums + row * slice.sums_stride + first_column;
    unroll<Columns>([&](int column) { sums[column * spacing] += reduce_sum(totals[row][column]); });
  });
}

template <int Rows, typename T>
void multiply_along_k(const Slice<T>& slice) {
  // Enough independent sums to hide the latency of a multiply-add, in 16 registers. FP8 takes a few
  // of those for its conversion.
  constexpr int kGroup = sizeof(T) == 1 && Rows == 1 ? 6 : std::max(3, 8 / Rows);
  const int64_t share = slice.columns / kGroup;
  for (int64_t column = 0; column < share; ++column) add_dots<Rows, kGroup>(slice, column, share);
  for (int64_t column = share * kGroup; column < slice.columns; ++column) {
    add_dots<Rows, 1>(slice, column, 0);
  }
}

// Adds the runs, each times its weight, to every row of sums.
template <int Rows, int Steps, typename T>
[[gnu::flatten]] inline void add_weighted_runs(const float (&a)[Rows][Steps], const Runs<T> b,
                                               float* sums, int64_t sums_stride) {
  Floats weights[Rows][Steps];
  unroll<Rows * Steps>(
      [&](int i) { weights[i / Steps][i % Steps] = broadcast(a[i / Steps][i % Steps]); });
  const auto step = [&](int64_t column, int64_t available) {
    Floats partial[Rows] = {};
    unroll<Steps>([&](int k) {
      const Floats b_values = load_up_to(b.data + k * b.stride + column, available);
      unroll<Rows>(
          [&](int row) { partial[row] = multiply_add(weights[row][k], b_values, partial[row]); });
    });
    unroll<Rows>([&](int row) {
      float* target = sums + row * sums_stride + column;
      store(target, load(target) + partial[row]);
    });
  };
  int64_t column = 0;
  for (; column + kLanes <= b.length; column += kLanes) step(column, kLanes);
  if (column < b.length) step(column, b.length - column);
}

// Adds the products over Steps values of k, which lie `spacing` apart.
template <int Rows, int Steps, typename T>
[[gnu::flatten]] void add_weighted_rows(const Slice<T>& slice, int64_t first_k, int64_t spacing) {
  float a[Rows][Steps];
  unroll<Rows>([&](int row) {
    unroll<Steps>(
        [&](int k) { a[row][k] = slice.a[row * slice.a_stride + first_k + k * spacing]; });
  });
  const Runs<T> runs = {slice.b + first_k * slice.b_stride, spacing * slice.b_stride,
                        slice.columns};
  for_each_chunk<Steps>(runs, slice.b_stride, [&](const auto& part, int64_t column) {
    add_weighted_runs(a, part, slice.sums + column, slice.sums_stride);
  });
}

template <int Rows, typename T>
void multiply_along_n(const Slice<T>& slice) {
  constexpr int kGroup = 8;
  const int64_t share = slice.depth / kGroup;
  for (int64_t k = 0; k < share; ++k) add_weighted_rows<Rows, kGroup>(slice, k, share);
  for (int64_t k = share * kGroup; k < slice.depth; ++k) add_weighted_rows<Rows, 1>(slice, k, 0);
}

template <typename T>
void multiply(const Gemm& block, Contiguity order, float* scratch) {
  const bool along_k = order == Contiguity::along_k;
  constexpr bool kIsStaged = sizeof(T) == 1;
  constexpr int64_t kPadding = kIsStaged ? kSplitGroup : kLanes;
  const int64_t sums_stride = round_up(block.n, kPadding);
  float* const sums = scratch;
  float* const wide_a = sums + block.m * sums_stride;
  std::fill(sums, wide_a, 0.0F);

  for (int64_t k = 0; k < block.k; k += FewRows::kDepth) {
    const int64_t depth = std::min(FewRows::kDepth, block.k - k);
    const Slice<T> slice = {.depth = depth,
                            .columns = block.n,
                            .a = wide_a,
                            .a_stride = round_up(depth, kPadding),
                            .b = static_cast<const T*>(block.b.data) + k * block.b.row_stride,
                            .b_stride = along_k ? block.b.column_stride : block.b.row_stride,
                            .sums = sums,
                            .sums_stride = sums_stride};
    for (int64_t row = 1; kIsStaged && row <= block.m; ++row) {
      std::fill_n(wide_a + row * slice.a_stride - kPadding, kPadding, 0.0F);
    }
    pack_rows(rows_of_a(block, 0, block.m, k, depth), wide_a, slice.a_stride);
    if (kIsStaged && along_k) reorder_groups(wide_a, block.m * slice.a_stride, /*undoes=*/false);
    unroll<FewRows::kMaxRows>([&](auto last_row) {
      constexpr int kRows = last_row + 1;
      if (block.m == kRows)
        along_k ? multiply_along_k<kRows>(slice) : multiply_along_n<kRows>(slice);
    });
  }
  if (kIsStaged && !along_k) reorder_groups(sums, block.m * sums_stride, /*undoes=*/true);
  restore_scale<T>(sums, block.m * sums_stride);
  write_output(block, {0, 0, block.m, block.n}, sums, sums_stride);
}

}  // namespace

void gemm_few_rows(const Gemm& block, Contiguity order, float* scratch) {
  with_element_type_or_fp8(block.format_of_b(),
                           [&]<typename T>() { multiply<T>(block, order, scratch); });
}

}  // namespace torch_ampdev::kernels::AMPDEV_ISA

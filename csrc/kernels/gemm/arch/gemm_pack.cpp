#include "kernels/gemm/arch/gemm_pack.h"

#include <algorithm>

#include "kernels/arch/elements.h"
#include "kernels/arch/transpose.h"
#include "kernels/tf32.h"

namespace torch_ampdev::kernels::AMPDEV_ISA {
namespace {

// The rows of a or the columns of b, each running along k.
template <typename T>
struct Lines {
  const T* data;
  int64_t count;
  int64_t line_stride;
  int64_t depth;
  int64_t k_stride;

  const T* at(int64_t line, int64_t k) const { return data + line * line_stride + k * k_stride; }
};

// Where Width is not a whole number of vectors, a store runs over into the next step of k. Both
// packers go up k, so the next store overwrites the excess.
template <int Width>
constexpr int kVectorsAcross = divide_up(Width, kLanes);

// Loads vectors across the lines. That takes any strides, and is fast if lines are adjacent.
template <int Width, typename T>
[[gnu::flatten]] void pack_across(const Lines<T> lines, float* panels) {
  // Visiting every panel for a few steps of k reads the source in a few sequential streams.
  constexpr int64_t kSteps = 8;
  for (int64_t first_k = 0; first_k < lines.depth; first_k += kSteps) {
    const int64_t end_k = std::min(first_k + kSteps, lines.depth);
    float* panel = panels;
    for (int64_t line = 0; line < lines.count; line += Width) {
      const int64_t available = lines.count - line;
      const auto copy = [&](const auto& load_vector) {
        for (int64_t k = first_k; k < end_k; ++k) {
          unroll<kVectorsAcross<Width>>([&](int vector) {
            store(panel + k * Width + vector * kLanes, load_vector(vector * kLanes, k));
          });
        }
      };
      if (lines.line_stride == 1 && available >= kVectorsAcross<Width> * kLanes) {
        copy([&](int offset, int64_t k) {
          const T* source = lines.data + line + offset + k * lines.k_stride;
          if (offset == 0) __builtin_prefetch(source + kSteps * lines.k_stride, 0, 2);
          return load(source);
        });
      } else {
        copy([&](int offset, int64_t k) {
          return load_up_to(lines.at(line + offset, k), available - offset, lines.line_stride);
        });
      }
      panel += panel_floats(Width, lines.depth);
    }
  }
}

// Transposes a square of Rows lines into `steps` steps of a panel.
template <int Width, int Rows, typename LoadLine>
[[gnu::always_inline]] inline void transpose_square(const LoadLine& load_line, int64_t steps,
                                                    float* target) {
  Floats square[kLanes];
  unroll<kLanes>([&](int row) { square[row] = row < Rows ? load_line(row) : Floats{}; });
  transpose(square);
  unroll<kLanes>([&](int k) {
    if (k >= steps) return;
    // In a panel wider than a vector, a store must be exact: no later one overwrites its excess.
    constexpr int kFloats = Width > kLanes ? Rows : kLanes;
    std::memcpy(target + k * Width, &square[k], kFloats * sizeof(float));
  });
}

// Loads vectors along the lines, which must be contiguous, and transposes them.
template <int Width, typename T>
[[gnu::flatten]] void pack_along(const Lines<T> lines, float* panel) {
  for (int64_t line = 0; line < lines.count; line += Width) {
    unroll<kVectorsAcross<Width>>([&](auto group) {
      constexpr int kRows = std::min(kLanes, Width - group * kLanes);
      const int64_t first = line + group * kLanes;
      const int64_t available = lines.count - first;
      const T* source = lines.at(first, 0);
      float* target = panel + group * kLanes;
      int64_t k = 0;
      for (; available >= kRows && k + kLanes <= lines.depth; k += kLanes) {
        const auto load_line = [&](int row) {
          // Lines are too short for the hardware prefetcher, so each fetches a later one.
          __builtin_prefetch(source + (row + kRows) * lines.line_stride + k, 0, 2);
          return load(source + row * lines.line_stride + k);
        };
        transpose_square<Width, kRows>(load_line, kLanes, target + k * Width);
      }
      for (; k < lines.depth; k += kLanes) {
        const int64_t steps = lines.depth - k;
        const auto load_line = [&](int row) {
          return row < available ? load_up_to(source + row * lines.line_stride + k, steps)
                                 : Floats{};
        };
        transpose_square<Width, kRows>(load_line, steps, target + k * Width);
      }
    });
    panel += panel_floats(Width, lines.depth);
  }
}

// Packs the rows of `matrix`.
template <int Width>
void pack(const InputMatrices& matrix, Format format, int64_t count, int64_t depth, float* panels) {
  with_element_type_or_fp8(format, [&]<typename T>() {
    const Lines<T> lines = {static_cast<const T*>(matrix.data), count, matrix.row_stride, depth,
                            matrix.column_stride};
    if (lines.k_stride == 1 && lines.line_stride != 1) {
      pack_along<Width>(lines, panels);
    } else {
      pack_across<Width>(lines, panels);
    }
  });
}

}  // namespace

void pack_a(const InputMatrices& a, Format format, int64_t rows, int64_t depth, float* panels) {
  pack<kTileRows>(a, format, rows, depth, panels);
}

void pack_b(const InputMatrices& b, Format format, int64_t depth, int64_t columns, float* panels) {
  pack<kTileColumns>(transposed(b), format, columns, depth, panels);
}

void round_panels_to_tf32(float* panels, int64_t floats) {
  for (int64_t i = 0; i < floats; i += kLanes) {
    store(panels + i, Floats(round_to_tf32(Words(load(panels + i)))));
  }
}

}  // namespace torch_ampdev::kernels::AMPDEV_ISA

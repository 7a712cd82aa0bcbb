// Copies between any two layouts. If both are contiguous in the same dimension it copies vectors,
// and otherwise it transposes squares of values in registers.

#include <algorithm>
#include <optional>

#include "kernels/arch/elements.h"
#include "kernels/arch/transpose.h"
#include "kernels/table.h"
#include "kernels/tf32.h"

namespace torch_ampdev::kernels::AMPDEV_ISA {
namespace {

// Narrowing copies from the scratch to a tensor, and the other two copy the other way.
enum class Move { narrow, widen, round_to_tf32 };

template <Move kMove>
inline Floats moved(Floats values) {
  return kMove == Move::round_to_tf32 ? Floats(round_to_tf32(Words(values))) : values;
}

struct Dim {
  int64_t count = 1;
  int64_t source = 0;
  int64_t target = 0;
};

// The last vector of a row overlaps the one before it, so that it needs no partial load.
inline int64_t whole_vector_at(int64_t index, int64_t count) {
  return std::min(index, count - kLanes);
}

template <Move kMove, typename Source, typename Target>
void copy_rows(const Source* source, Target* target, const Dim run, const Dim rows) {
  const bool has_vectors = run.count >= kLanes && run.source == 1 && run.target == 1;
  for (int64_t row = 0; row < rows.count; ++row, source += rows.source, target += rows.target) {
    for (int64_t index = 0; index < run.count; index += kLanes) {
      if (has_vectors) {
        const int64_t at = whole_vector_at(index, run.count);
        store(target + at, moved<kMove>(load(source + at)));
      } else {
        const int64_t available = run.count - index;
        const Floats values = load_up_to(source + index * run.source, available, run.source);
        store_up_to(target + index * run.target, moved<kMove>(values), available, run.target);
      }
    }
  }
}

// The source is contiguous along `read`, and the target along `written`.
template <Move kMove, typename Source, typename Target>
[[gnu::flatten]] void copy_transposed(const Source* source, Target* target, const Dim read,
                                      const Dim written) {
  const auto transpose_square = [&](int64_t along_read, int64_t along_written) {
    const int64_t i = std::max<int64_t>(0, whole_vector_at(along_read, read.count));
    const int64_t j = whole_vector_at(along_written, written.count);
    Floats square[kLanes];
    unroll<kLanes>([&](int row) {
      square[row] = moved<kMove>(load_up_to(source + (j + row) * written.source + i, read.count));
    });
    transpose(square);
    unroll<kLanes>([&](int row) {
      if (row < read.count) store(target + (i + row) * read.target + j, square[row]);
    });
  };
  // The scratch is in the cache and the tensor is not, so the loops follow the order of the tensor.
  if constexpr (kMove != Move::narrow) {
    for (int64_t j = 0; j < written.count; j += kLanes) {
      for (int64_t i = 0; i < read.count; i += kLanes) transpose_square(i, j);
    }
  } else {
    for (int64_t i = 0; i < read.count; i += kLanes) {
      for (int64_t j = 0; j < written.count; j += kLanes) transpose_square(i, j);
    }
  }
}

// The hardware does not prefetch short rows that lie far apart.
template <typename T>
[[gnu::always_inline]] inline void prefetch_plane(const T* data, Dim run, Dim rows,
                                                  int64_t Dim::* stride) {
  constexpr int64_t kLine = kCacheLineBytes / sizeof(T);
  if (run.*stride != 1) std::swap(run, rows);
  if (run.*stride != 1 || run.count > 16 * kLine) return;
  for (int64_t row = 0; row < rows.count; ++row, data += rows.*stride) {
    for (int64_t index = 0; index < run.count; index += kLine)
      __builtin_prefetch(data + index, 0, 2);
  }
}

// The dimensions of a box, fastest in the tensor's memory first, with contiguous ones merged.
class Dims {
 public:
  Dims(Box box, bool is_widening) {
    std::ranges::sort(box, {}, &BoxDim::stored_stride);
    for (const auto [count, stored, wide] : box) {
      if (count == 1) continue;
      const Dim dim = is_widening ? Dim{count, stored, wide} : Dim{count, wide, stored};
      Dim& last = dims_[std::max(rank_ - 1, 0)];
      if (rank_ > 0 && dim.source == last.count * last.source &&
          dim.target == last.count * last.target) {
        last.count *= count;
      } else {
        dims_[rank_++] = dim;
      }
    }
  }

  // Removes the dimension with the highest score, or the first of several.
  template <typename Score>
  Dim take(const Score& score) {
    if (rank_ == 0) return {};
    Dim* const best = std::ranges::max_element(dims_, dims_ + rank_, {}, score);
    const Dim taken = *best;
    std::copy(best + 1, dims_ + rank_--, best);
    return taken;
  }

  // Calls body(source offset, target offset) at each point of the dimensions that are left.
  template <typename Body>
  void for_each_point(const Body& body) const {
    int64_t index[std::tuple_size_v<Box>] = {};
    for (int64_t source = 0, target = 0;;) {
      body(source, target);
      int dim = 0;
      for (; dim < rank_ && ++index[dim] == dims_[dim].count; ++dim) {
        source -= (index[dim] - 1) * dims_[dim].source;
        target -= (index[dim] - 1) * dims_[dim].target;
        index[dim] = 0;
      }
      if (dim == rank_) return;
      source += dims_[dim].source;
      target += dims_[dim].target;
    }
  }

 private:
  Dim dims_[std::tuple_size_v<Box>];
  int rank_ = 0;
};

template <Move kMove, typename Source, typename Target>
void copy_box(const Source* source, Target* target, const Box& box) {
  if (std::ranges::any_of(box, [](const BoxDim& dim) { return dim.count <= 0; })) return;
  Dims dims(box, kMove != Move::narrow);
  const Dim run = dims.take([](const Dim& dim) {
    return std::min<int64_t>(dim.count, kLanes) * (dim.target == 1 ? 2 : 1);
  });
  const Dim rows = dims.take([](const Dim& dim) { return dim.source == 1; });
  const bool transposes = run.target == 1 && run.count >= kLanes && run.source != 1 &&
                          rows.source == 1 && rows.count > 2;
  const auto copy_plane = [&](int64_t from, int64_t to) {
    transposes ? copy_transposed<kMove>(source + from, target + to, rows, run)
               : copy_rows<kMove>(source + from, target + to, run, rows);
  };
  // Each plane is copied while the next one is prefetched.
  std::optional<std::pair<int64_t, int64_t>> waiting;
  dims.for_each_point([&](int64_t from, int64_t to) {
    if constexpr (kMove != Move::narrow) {
      prefetch_plane(source + from, run, rows, &Dim::source);
    } else {
      prefetch_plane(target + to, run, rows, &Dim::target);
    }
    if (waiting) copy_plane(waiting->first, waiting->second);
    waiting = {from, to};
  });
  copy_plane(waiting->first, waiting->second);
}

}  // namespace

void widen_box(const void* stored, Format format, bool rounds_to_tf32, float* wide,
               const Box& box) {
  if (rounds_to_tf32) {
    return copy_box<Move::round_to_tf32>(static_cast<const float*>(stored), wide, box);
  }
  with_element_type(format, [&]<typename T>() {
    copy_box<Move::widen>(static_cast<const T*>(stored), wide, box);
  });
}

void narrow_box(const float* wide, void* stored, Format format, const Box& box) {
  with_element_type(
      format, [&]<typename T>() { copy_box<Move::narrow>(wide, static_cast<T*>(stored), box); });
}

}  // namespace torch_ampdev::kernels::AMPDEV_ISA

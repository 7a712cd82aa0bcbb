#include <algorithm>
#include <cmath>

#include "kernels/elementwise/arch/rounding.h"
#include "kernels/table.h"

namespace torch_ampdev::kernels::AMPDEV_ISA {
namespace {

[[gnu::noinline]] float log_add_exp(float a, float b) {
  if (a == b && std::isinf(a)) return a;
  return (a > b ? a : b) + std::log1p(std::exp(-std::abs(a - b)));
}

template <ScanStep Step, typename Value>
Value combine(Value a, Value b) {
  if constexpr (Step != ScanStep::log_add_exp) {
    return Step == ScanStep::multiply ? a * b : a + b;
  } else if constexpr (std::is_same_v<Value, float>) {
    return log_add_exp(a, b);
  } else {
    for (int lane = 0; lane < kLanes; ++lane) a[lane] = log_add_exp(a[lane], b[lane]);
    return a;
  }
}

// The levels of the tree that stay within a vector.
template <typename T, ScanStep Step, int Span = 1>
Floats scan_lanes(Floats values) {
  if constexpr (Span == kLanes) {
    return values;
  } else {
    constexpr auto end_of_lower = [](int lane) { return lane / (2 * Span) * 2 * Span + Span - 1; };
    constexpr auto upper_from_second = [](int lane) { return lane & Span ? kLanes + lane : lane; };
    const Floats totals = shuffle<end_of_lower>(values, values);
    return scan_lanes<T, Step, 2 * Span>(
        shuffle<upper_from_second>(values, rounded<T>(combine<Step>(values, totals))));
  }
}

// Replaces each vector of `count` values by change(vector, its position, its length).
template <typename T, typename Change>
[[gnu::always_inline]] inline void transform_in_place(T* values, int64_t count,
                                                      const Change& change) {
  for_each_vector(count, [&](int64_t i, int64_t available) {
    store_up_to(values + i, change(load_up_to(values + i, available), i, available), available);
  });
}

template <typename T, ScanStep Step>
[[gnu::flatten]] void sklansky_scan(T* row, int64_t length, int64_t chunk) {
  for (int64_t start = 0; start < length; start += chunk) {
    T* const values = row + start;
    const int64_t count = std::min(chunk, length - start);
    transform_in_place(values, count, [&](Floats loaded, int64_t i, int64_t) {
      if (i == 0 && start > 0) {
        loaded[0] = widen_one(narrow_one<T>(combine<Step>(loaded[0], widen_one(values[-1]))));
      }
      return scan_lanes<T, Step>(loaded);
    });
    for (int64_t span = kLanes; span < count; span *= 2) {
      for (int64_t upper = span; upper < count; upper += 2 * span) {
        const Floats total = broadcast(widen_one(values[upper - 1]));
        transform_in_place(values + upper, std::min(span, count - upper),
                           [&](Floats loaded, auto...) { return combine<Step>(loaded, total); });
      }
    }
  }
}

template <typename T, ScanStep Step>
[[gnu::flatten]] void sequential_scan(T* values, int64_t length, int64_t width) {
  if (width < kLanes) {
    for (T* value = values + width; value < values + length * width; ++value) {
      *value = narrow_one<T>(combine<Step>(widen_one(value[-width]), widen_one(*value)));
    }
    return;
  }
  for (T* row = values + width; row < values + length * width; row += width) {
    transform_in_place(row, width, [&](Floats loaded, int64_t i, int64_t available) {
      return combine<Step>(load_up_to(row - width + i, available), loaded);
    });
  }
}

template <typename T, ScanStep Step>
void scan_values(const Scan& problem) {
  T* const values = static_cast<T*>(problem.data);
  problem.chunk == 0 ? sequential_scan<T, Step>(values, problem.length, problem.width)
                     : sklansky_scan<T, Step>(values, problem.length, problem.chunk);
}

}  // namespace

void scan(const Scan& problem) {
  with_element_type(problem.format, [&]<typename T>() {
    if (problem.step == ScanStep::add) return scan_values<T, ScanStep::add>(problem);
    if (problem.step == ScanStep::multiply) return scan_values<T, ScanStep::multiply>(problem);
    scan_values<T, ScanStep::log_add_exp>(problem);
  });
}

}  // namespace torch_ampdev::kernels::AMPDEV_ISA

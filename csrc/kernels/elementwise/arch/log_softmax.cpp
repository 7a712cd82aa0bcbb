#include <cmath>

#include "kernels/arch/elements.h"
#include "kernels/arch/lane_math.h"
#include "kernels/table.h"

namespace torch_ampdev::kernels::AMPDEV_ISA {
namespace {

template <typename T>
[[gnu::flatten]] void log_softmax_of(const T* x, T* out, int64_t width) {
  const auto read = [&](int64_t i, int64_t available) {
    return first_lanes_or(load_up_to(x + i, available), available, -INFINITY);
  };
  // The maximum may pass over a NaN, which then reaches every result through the sum.
  Floats largest = broadcast(-INFINITY), sums = {};
  for_each_vector(
      width, [&](int64_t i, int64_t available) { largest = maximum(read(i, available), largest); });
  const float shift = reduce_max(largest);
  for_each_vector(width, [&](int64_t i, int64_t available) {
    sums += exponential(read(i, available) - shift);
  });
  const float log_sum = std::log(reduce_sum(sums));
  for_each_vector(width, [&](int64_t i, int64_t available) {
    store_up_to(out + i, read(i, available) - shift - log_sum, available);
  });
}

}  // namespace

void log_softmax(const void* x, void* out, Format format, int64_t width) {
  with_16_bit_type(format, [&]<typename T>() {
    log_softmax_of(static_cast<const T*>(x), static_cast<T*>(out), width);
  });
}

}  // namespace torch_ampdev::kernels::AMPDEV_ISA

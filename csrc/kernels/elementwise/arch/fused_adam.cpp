#include "kernels/elementwise/fused_adam.h"

#include <cmath>

#include "kernels/arch/elements.h"
#include "kernels/arch/lane_math.h"
#include "kernels/table.h"

namespace torch_ampdev::kernels::AMPDEV_ISA {
namespace {

// The rule and the row are by value, so that the compiler knows that no store changes them.
template <typename T, typename State>
[[gnu::flatten]] void update_row(const FusedAdamRule rule, const FusedAdamRow row, int64_t first,
                                 int64_t end) {
  const float size = rule.learning_rate / (1 - std::pow(rule.beta1, row.step));
  const float correction = std::sqrt(1 - std::pow(rule.beta2, row.step));
  const Floats decay = broadcast(rule.decouples_decay ? -(rule.learning_rate * rule.weight_decay)
                                                      : rule.weight_decay);

  for_each_vector(end - first, [&](int64_t offset, int64_t available) {
    const int64_t i = first + offset;
    const auto blend = [&](void* averages, float beta, Floats value) {
      State* const average = static_cast<State*>(averages) + i;
      const Floats blended = multiply_add(broadcast(beta), load_up_to(average, available),
                                          multiply_add(broadcast(-beta), value, value));
      store_up_to(average, blended, available);
      return blended;
    };
    T *const weights = static_cast<T*>(row.weights) + i, *const gradients =
                                                             static_cast<T*>(row.gradients) + i;
    Floats weight = load_up_to(weights, available), gradient = load_up_to(gradients, available);
    if (rule.gradient_scale) store_up_to(gradients, gradient /= *rule.gradient_scale, available);
    if (rule.maximizes) gradient = -gradient;
    if (rule.weight_decay != 0 && rule.decouples_decay) {
      weight = multiply_add(decay, weight, weight);
    } else if (rule.weight_decay != 0) {
      gradient = multiply_add(decay, weight, gradient);
    }
    const Floats mean = blend(row.means, rule.beta1, gradient);
    Floats square = blend(row.squares, rule.beta2, gradient * gradient);
    if (row.largest_squares) {
      State* const largest = static_cast<State*>(row.largest_squares) + i;
      square = maximum(square, load_up_to(largest, available));
      store_up_to(largest, square, available);
    }
    store_up_to(weights, weight - size * mean / (square_root(square) / correction + rule.epsilon),
                available);
  });
}

}  // namespace

void fused_adam(const FusedAdamRule& rule, const FusedAdamRow& row, int64_t first, int64_t end) {
  if (rule.format != rule.state_format) return update_row<float, Bf16>(rule, row, first, end);
  with_element_type(rule.format, [&]<typename T>() { update_row<T, T>(rule, row, first, end); });
}

}  // namespace torch_ampdev::kernels::AMPDEV_ISA

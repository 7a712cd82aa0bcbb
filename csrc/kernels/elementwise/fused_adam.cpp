#include "kernels/elementwise/fused_adam.h"

#include "kernels/elementwise/rows.h"
#include "kernels/table.h"

namespace torch_ampdev::kernels {

void step_fused_adam(const FusedAdamRule& rule, std::span<const FusedAdamRow> rows) {
  const KernelTable& kernels = active_kernels();
  const auto add_uses = [&](const FusedAdamRow& row, MemoryUses& uses) {
    uses.add(row.weights, row.count, rule.format, /*is_write=*/true);
    uses.add(row.gradients, row.count, rule.format, rule.gradient_scale.has_value());
    for (const void* state : {row.means, row.squares, row.largest_squares}) {
      uses.add(state, row.count, rule.state_format, /*is_write=*/true);
    }
  };
  share_rows(rows, kMinValuesPerThread / 2, add_uses,
             [&](const FusedAdamRow& row, int64_t first, int64_t end) {
               kernels.fused_adam(rule, row, first, end);
             });
}

}  // namespace torch_ampdev::kernels

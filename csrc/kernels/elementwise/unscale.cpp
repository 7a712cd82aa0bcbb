#include "kernels/elementwise/unscale.h"

#include <atomic>

#include "kernels/address.h"
#include "kernels/elementwise/rows.h"
#include "kernels/table.h"

namespace torch_ampdev::kernels {

bool unscale_and_find_non_finite(std::span<const Run> runs, float inv_scale) {
  const KernelTable& kernels = active_kernels();
  const auto add_uses = [&](const Run& run, MemoryUses& uses) {
    uses.add(run.data, run.count, run.format, /*is_write=*/inv_scale != 1);
  };
  std::atomic<bool> found = false;
  share_rows(runs, kMinValuesPerThread, add_uses, [&](const Run& run, int64_t first, int64_t end) {
    void* const data = element_at(run.data, first, run.format);
    if (inv_scale == 1
            ? !kernels.all_finite(data, end - first, run.format)
            : kernels.scale_and_find_non_finite(data, end - first, run.format, inv_scale)) {
      found = true;
    }
  });
  return found;
}

bool all_finite(const void* data, int64_t count, Format format) {
  const KernelTable& kernels = active_kernels();
  const int64_t min_values_per_thread = kMinValuesPerThread * sizeof(float) / element_size(format);
  std::atomic<bool> finite = true;
  at::parallel_for(0, count, min_values_per_thread, [&](int64_t begin, int64_t end) {
    if (!kernels.all_finite(element_at(data, begin, format), end - begin, format)) finite = false;
  });
  return finite;
}

}  // namespace torch_ampdev::kernels

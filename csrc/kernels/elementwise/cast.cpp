#include "kernels/elementwise/cast.h"

#include "kernels/address.h"
#include "kernels/table.h"
#include "kernels/tasks.h"

namespace torch_ampdev::kernels {

void cast(const void* source, Format source_format, void* target, Format target_format,
          int64_t count) {
  const KernelTable& kernels = active_kernels();
  at::parallel_for(0, count, kMinCastValuesPerThread, [&](int64_t begin, int64_t end) {
    kernels.cast(element_at(source, begin, source_format), source_format,
                 element_at(target, begin, target_format), target_format, end - begin);
  });
}

}  // namespace torch_ampdev::kernels

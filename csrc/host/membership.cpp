// Text generation asks at each step which tokens of the vocabulary are among a few. ATen's loop
// looks its tensors' data up again for each pair, which took 8% of a small model's time.
#include <ATen/ATen.h>
#include <ATen/native/Resize.h>

#include <algorithm>
#include <span>

#include "bridge/host_kernels.h"

namespace torch_ampdev::host {
namespace {

// The arguments are the elements, the test elements, assume_unique, invert and out.
void find_among_few(const bridge::Call& call, bridge::Stack& stack) {
  constexpr int64_t kFew = 16;
  const at::Tensor &elements = stack[0].toTensor(), &wanted = stack[1].toTensor();
  const at::Tensor out = stack[4].toTensor();
  if (elements.dtype() != at::kLong || wanted.dtype() != at::kLong || out.dtype() != at::kBool ||
      wanted.numel() > kFew || !elements.is_contiguous() || !wanted.is_contiguous() ||
      !out.is_contiguous() || out.is_alias_of(elements) || out.is_alias_of(wanted)) {
    return call.run_cpu_kernel(stack);
  }
  at::native::resize_output(out, elements.sizes());
  const std::span few(wanted.const_data_ptr<int64_t>(), wanted.numel());
  const bool inverts = stack[3].toBool();
  std::ranges::transform(
      std::span(elements.const_data_ptr<int64_t>(), elements.numel()), out.mutable_data_ptr<bool>(),
      [=](int64_t element) { return (std::ranges::find(few, element) != few.end()) != inverts; });
  stack = {out};
}

}  // namespace

AMPDEV_HOST_KERNELS(table) { table.add(find_among_few, {"isin.Tensor_Tensor_out"}); }

}  // namespace torch_ampdev::host

// What CUDA's indexing kernels refuse, in their words.
#include "ops/requirements.h"
#include "runtime/hazards.h"

namespace torch_ampdev::ops {
namespace {

// The CPU writes out of bounds if a negative count makes up the total.
void check_repeats(const Call& call, const Tensor& repeats, std::optional<int64_t> output_size) {
  if (output_size && repeats.dim() == 1) at_least({"repeats"}, 0)(call);
}

// Some of the CPU's kernels take offsets that fall, and the others do not name the fault.
void check_bag_offsets(const Tensor& /*weight*/, const Tensor& /*indices*/, const IValue& offsets) {
  const std::vector<int64_t> starts = integers_of(offsets);
  const auto fall = std::ranges::adjacent_find(starts, std::greater());
  AMPDEV_CHECK_AS_CUDA(fall == starts.end(), "embedding_bag: offsets must not fall, but ", fall[1],
                       " follows ", fall[0]);
}

void check_fill_mask(const Tensor& /*self*/, const Tensor& mask) {
  TORCH_CHECK(mask.dtype() == at::kBool, "masked_fill only supports boolean masks, but got dtype ",
              mask.scalar_type());
}

void check_scattered_source(const Tensor& self, const Tensor& /*mask*/, const Tensor& source) {
  TORCH_CHECK(self.dtype() == source.dtype(),
              "masked_scatter_: expected self and source to have same dtypes but got ",
              self.scalar_type(), " and ", source.scalar_type());
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.check(structure, {"repeat_interleave.Tensor"}, check_repeats);
  table.check(cuda_rule, {"_embedding_bag", "_embedding_bag_forward_only"}, check_bag_offsets);
  table.check(cuda_rule, {"masked_fill.*"}, check_fill_mask);
  table.check(cuda_rule, {"masked_scatter.*"}, check_scattered_source);
}

}  // namespace torch_ampdev::ops

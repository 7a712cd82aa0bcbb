// Sums of two contiguous tensors, as in a residual connection and its gradient. Under autocast one
// is often in 16 bits and the other in fp32, for which ATen would make a whole wide copy.
#include "kernels/address.h"
#include "kernels/elementwise/cast.h"
#include "kernels/elementwise/formula.h"
#include "kernels/tasks.h"
#include "ops/direct.h"
#include "ops/pointwise/formulas.h"

namespace torch_ampdev::ops {
namespace {

bool is_plain_sum(const Tensor& a, const Tensor& b, const Scalar& alpha) {
  const auto suits = [](const Tensor& x) {
    return is_computed_in_float(x.scalar_type()) && !x.is_cpu() && is_block(x) && x.is_contiguous();
  };
  return is_real_one(alpha) && bridge::may_skip_launch() && suits(a) && suits(b) &&
         a.sizes() == b.sizes() && a.device() == b.device();
}

// `out` has the dtype of `a`. It is `a` only if `b` has that dtype too.
void add_blocks(const Tensor& out, const Tensor& a, const Tensor& b) {
  constexpr int64_t kCachedValues = 1 << 12;
  const kernels::Format format = *format_of(a.scalar_type()),
                        b_format = *format_of(b.scalar_type());
  void* const target = out.mutable_data_ptr();
  const void *first = a.const_data_ptr(), *second = b.const_data_ptr();
  at::parallel_for(0, out.numel(), kernels::kMinCastValuesPerThread,
                   [&](int64_t begin, int64_t end) {
                     kernels::FormulaRow row{kernels::Formula::add, format};
                     for (; begin < end; begin += kCachedValues) {
                       row.count = std::min(kCachedValues, end - begin);
                       row.out = kernels::element_at(target, begin, format);
                       row.terms[0].data = kernels::element_at(first, begin, format);
                       row.terms[1].data = kernels::element_at(second, begin, b_format);
                       if (b_format != format) {
                         kernels::cast(std::exchange(row.terms[1].data, row.out), b_format, row.out,
                                       format, row.count);
                       }
                       kernels::evaluate(row);
                     }
                   });
}

Tensor add_directly(const Tensor& a, const Tensor& b, const Scalar& alpha) {
  const bool is_b_wider = b.dtype() == at::kFloat && a.dtype() != at::kFloat;
  if (!is_plain_sum(a, b, alpha) ||
      !(a.dtype() == b.dtype() || a.dtype() == at::kFloat || is_b_wider)) {
    return across_the_bridge<at::_ops::add_Tensor>()(a, b, alpha);
  }
  const Tensor &wide = is_b_wider ? b : a, &other = is_b_wider ? a : b;
  Tensor sum = new_block(wide.sizes(), wide.options());
  add_blocks(sum, wide, other);
  note_write<at::_ops::add_Tensor>(sum);
  return sum;
}

Tensor& add_directly_in_place(Tensor& self, const Tensor& other, const Scalar& alpha) {
  if (!is_plain_sum(self, other, alpha) || self.dtype() != other.dtype() ||
      self.is_alias_of(other)) {
    return across_the_bridge<at::_ops::add__Tensor>()(self, other, alpha);
  }
  runtime::WriteScope writes;
  writes.begin();
  add_blocks(self, self, other);
  note_write<at::_ops::add__Tensor>(self);
  return self;
}

}  // namespace

AMPDEV_DEVICE_OPS(table) {
  table.add(speed, {"add.Tensor"}, TORCH_FN(add_directly));
  table.add(speed, {"add_.Tensor"}, TORCH_FN(add_directly_in_place));
}

}  // namespace torch_ampdev::ops

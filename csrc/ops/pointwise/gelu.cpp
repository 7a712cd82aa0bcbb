// ATen's GELU overflows for a large input, where CUDA's gives the input. In 16 bits it also takes
// as long as the rest of a transformer's elementwise ops together.
#include "kernels/elementwise/gelu.h"

#include "ops/operands.h"
#include "ops/pointwise/formulas.h"

namespace torch_ampdev::ops {
namespace {

// With an upstream gradient, this is the backward.
Results apply_gelu(const Call& call, const Tensor& upstream, const Tensor& x,
                   std::string_view form) {
  const Tensor out = call.destination();
  const auto fits = [&](const Tensor& other) {
    return !other.defined() || other.dtype() == x.dtype();
  };
  if (!is_computed_in_float(x.scalar_type()) || !fits(upstream) || !fits(out) ||
      (form != "none" && form != "tanh")) {
    return kLeaveToAten;
  }
  at::TensorIteratorConfig config;
  config.add_output(out);
  if (upstream.defined()) config.add_const_input(upstream);
  config.add_const_input(x);
  at::TensorIterator iterator = config.build();
  const int64_t size = x.element_size();
  const int last = iterator.ninputs();
  const auto apply_to_row = [&](const auto& start, const int64_t* bytes, int64_t count) {
    kernels::Gelu row{
        *format_of(x.scalar_type()), form == "tanh", count, start(0), bytes[0] / size, start(last),
        bytes[last] / size};
    if (upstream.defined()) {
      row.upstream = start(1);
      row.upstream_stride = bytes[1] / size;
    }
    kernels::gelu(row);
  };
  iterator.for_each(by_rows(iterator, apply_to_row));
  return Stack{iterator.output()};
}

// ATen hands oneDNN a contiguous input without broadcasting it.
Results gelu_gradient(const Call& call, const Tensor& upstream, const Tensor& x,
                      std::string_view form) {
  if (Results results = apply_gelu(call, upstream, x, form)) return results;
  const std::vector<Tensor> both = at::broadcast_tensors({upstream, x});
  return call.run_cpu_kernel(call.with({{"grad_output", both[0]}, {"self", both[1]}}));
}

Results gelu_forward(const Call& call, const Tensor& x, std::string_view form) {
  return apply_gelu(call, {}, x, form);
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  table.add(cuda_rule, {"gelu.*"}, gelu_forward);
  table.add(cuda_rule, {"gelu_backward.*"}, gelu_gradient);
  table.keep_small_calls_on_one_thread({"gelu.*", "gelu_backward.*"});
}

}  // namespace torch_ampdev::ops

// torch.fft and torch.stft in 16 bits, which CUDA has and the CPU does not.
#include <ATen/native/Resize.h>

#include <bit>

#include "compat/release.h"
#include "ops/widen.h"

namespace torch_ampdev::ops {
namespace {

void check_half_fft_sizes(at::IntArrayRef sizes) {
  TORCH_CHECK(std::ranges::all_of(sizes, [](uint64_t size) { return std::has_single_bit(size); }),
              "cuFFT only supports dimensions whose sizes are powers of two when computing in half "
              "precision, but got a signal size of",
              sizes);
}

bool is_half_signal(const Tensor& input) {
  return c10::toRealValueType(input.scalar_type()) == at::kHalf;
}

Results transform_unless_half(const Arguments& call, const Tensor& input) {
  if (input.scalar_type() != at::kBFloat16 || !compat::kWidensBf16Fft) return kLeaveToAten;
  return call.run_cpu_kernel(call.with({{"self", input.to(at::kFloat)}}));
}

Results transform_signal(const Call& call, const Tensor& self, at::IntArrayRef dims) {
  if (!is_half_signal(self)) return transform_unless_half(call, self);
  at::DimVector sizes;
  for (const int64_t dim : dims) sizes.push_back(self.size(dim));
  const IValue& last = call.find("last_dim_size");
  if (last.isInt() && !sizes.empty()) sizes.back() = last.toInt();
  check_half_fft_sizes(sizes);
  return widen_to_float(call);
}

// Every transform's arguments begin with these: the input, the lengths, the dimensions.
struct TransformRequest {
  Tensor input;
  c10::IValue lengths;
  c10::IValue dims;

  at::DimVector signal_sizes(const Tensor& result, bool is_one_sided) const {
    at::DimVector wanted, transformed, sizes;
    if (!lengths.isNone()) wanted = as_list(lengths);
    if (dims.isNone()) {
      const int64_t count = lengths.isNone() ? input.dim() : std::ssize(wanted);
      for (int64_t dim = -count; dim < 0; ++dim) transformed.push_back(dim);
    } else {
      transformed = as_list(dims);
    }
    for (const int64_t dim : transformed) sizes.push_back(size_of(result, dim));
    if (is_one_sided && !sizes.empty()) {
      sizes.back() = wanted.empty() || wanted.back() == -1 ? size_of(input, transformed.back())
                                                           : wanted.back();
    }
    return sizes;
  }

  // Under torch.export this fixes one size, where `size` would fix them all.
  static int64_t size_of(const Tensor& tensor, int64_t dim) {
    return tensor.sym_size(dim).guard_int(__FILE__, __LINE__);
  }

  static at::DimVector as_list(const c10::IValue& value) {
    return value.isList() ? value.toDimVector() : at::DimVector{value.toInt()};
  }
};

// torch.fft's composites refuse float16 unless the device type is on a list of theirs. So a half
// transform is widened before it reaches them.
Results transform_in_float(const Arguments& call, const Tensor& input, const IValue& lengths,
                           const IValue& dims) {
  if (!is_half_signal(input)) return transform_unless_half(call, input);
  const auto widen = [](const Tensor& tensor) {
    return tensor.to(tensor.is_complex() ? at::kComplexFloat : at::kFloat);
  };
  Stack stack = call.with({{"self", widen(input)}});
  const Tensor out = call.destination();
  if (out.defined()) stack.back() = widen(out);
  const Tensor wide = call.run_cpu_kernel(std::move(stack)).back().toTensor();

  const bool is_one_sided =
      call.family().starts_with("fft_rfft") || call.family().starts_with("fft_ihfft");
  check_half_fft_sizes(TransformRequest{input, lengths, dims}.signal_sizes(wide, is_one_sided));
  const Tensor result = wide.to(wide.is_complex() ? at::kComplexHalf : at::kHalf);
  if (out.defined()) at::native::resize_output(out, result.sizes());
  return Stack{out.defined() ? out.copy_(result) : result};
}

}  // namespace

AMPDEV_DEVICE_OPS(table) {
  for (const std::string kind : {"fft", "ifft", "rfft", "irfft", "hfft", "ihfft"}) {
    for (const std::string& name : {"fft_" + kind, "fft_" + kind + "2", "fft_" + kind + "n"}) {
      table.add(cuda_rule, {name, name + ".out"}, transform_in_float,
                {runtime::identity().dense_key, runtime::identity().autograd_key});
    }
  }
}

AMPDEV_HOST_KERNELS(table) {
  table.add(cuda_rule, {"_fft_r2c.*", "_fft_c2r.*", "_fft_c2c.*"}, transform_signal);
}

}  // namespace torch_ampdev::ops

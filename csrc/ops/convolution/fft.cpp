// torch.fft and torch.stft in 16 bits, which the CPU lacks, and the strides of cuFFT's results.
#include <ATen/native/Resize.h>
#include <c10/util/strides.h>

#include <bit>

#include "compat/release.h"
#include "ops/layouts.h"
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

Results transform_signal(const Call& call) {
  const Tensor& self = call["self"].toTensor();
  TORCH_CHECK(self.dtype() != at::kBFloat16 || compat::kWidensBf16Fft,
              "cuFFT doesn't support tensor of type: BFloat16");
  if (!is_half_signal(self)) return transform_unless_half(call, self);
  at::DimVector sizes;
  for (const int64_t dim : call["dim"].toDimVector()) sizes.push_back(self.size(dim));
  const IValue& last = call.find("last_dim_size");
  if (last.isInt() && !sizes.empty()) sizes.back() = last.toInt();
  check_half_fft_sizes(sizes);
  return widen_to_float(call);
}

// cuFFT transforms up to three dimensions in a pass. Each pass writes those innermost, and keeps
// the order of the others.
class CufftPasses {
 public:
  static constexpr size_t kMaxDims = 3;

  CufftPasses(at::IntArrayRef sizes, at::IntArrayRef strides) : sizes_(sizes), strides_(strides) {}

  const at::DimVector& strides() const { return strides_; }

  void transform(at::IntArrayRef dims) {
    std::vector<int64_t> order;
    for (int64_t dim = 0; dim < std::ssize(sizes_); ++dim) {
      if (std::ranges::find(dims, dim) == dims.end()) order.push_back(dim);
    }
    sort_outermost_first(order);
    order.insert(order.end(), dims.begin(), dims.end());
    for (int64_t stride = 1; !order.empty(); order.pop_back()) {
      strides_[order.back()] = stride;
      stride *= sizes_[order.back()];
    }
  }

  void transform_innermost_first(at::IntArrayRef dims) {
    for (std::vector<int64_t> left = dims.vec(); !left.empty();) {
      sort_outermost_first(left);
      const size_t later = left.size() - std::min(left.size(), kMaxDims);
      transform(at::IntArrayRef(left).slice(later));
      left.resize(later);
    }
  }

 private:
  void sort_outermost_first(std::vector<int64_t>& dims) const {
    std::ranges::stable_sort(dims, std::greater(), [&](int64_t dim) { return strides_[dim]; });
  }

  at::IntArrayRef sizes_;
  at::DimVector strides_;
};

at::DimVector cufft_strides(const Call& call, at::IntArrayRef sizes) {
  const Tensor& input = call["self"].toTensor();
  const at::DimVector dims = call["dim"].toDimVector();
  const bool gives_real = call.family() == "_fft_c2r";
  CufftPasses passes(sizes, input.strides());
  if (dims.empty()) return at::DimVector(at::empty_like(input).strides());
  if (call.family() == "_fft_c2c") {
    passes.transform_innermost_first(dims);
    return passes.strides();
  }
  const at::IntArrayRef complex_dims(dims.data(), dims.size() - 1);
  if (dims.size() <= CufftPasses::kMaxDims && !(dims.size() > 1 && dims[0] == 0 && dims[1] == 1)) {
    // A transform to real values overwrites its input, so it reads a copy.
    if (gives_real) passes = {sizes, c10::contiguous_strides(sizes)};
    passes.transform(dims);
  } else if (gives_real) {
    passes.transform_innermost_first(complex_dims);
    passes.transform(dims.back());
  } else if (sizes[dims.back()] > input.size(dims.back()) / 2 + 1) {
    return row_major(call, sizes);  // Both sides are copied to a new tensor.
  } else {
    passes.transform(dims.back());
    passes.transform_innermost_first(complex_dims);
  }
  return passes.strides();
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

// torch.fft's composites refuse float16 unless the device type is on a list of theirs. So under
// "ampdev" a half transform is widened before it reaches them.
Results transform_in_float(const Arguments& call, const Tensor& input, const IValue& lengths,
                           const IValue& dims) {
  if (!is_half_signal(input)) return transform_unless_half(call, input);
  if (runtime::is_cuda_mode()) return kLeaveToAten;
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
  table.add(cuda_rule, {"_fft_r2c.*", "_fft_c2r.*", "_fft_c2c.*"},
            with_cuda_strides(cufft_strides, 0, transform_signal));
}

}  // namespace torch_ampdev::ops

// The copies and workspaces of convolutions, pooling and Fourier transforms.
#include "ops/workspaces.h"

#include "ops/convolution/backends.h"
#include "ops/convolution/cudnn_workspace.h"

namespace torch_ampdev::ops {
namespace {

// A 1-D convolution's tensors are made contiguous, whatever the format.
Workspace in_convolution_format(const Footprint& call, const Tensor& x, at::MemoryFormat format) {
  return call.contiguous(x, x.dim() == 3 ? at::MemoryFormat::Contiguous : format);
}

PassWorkspaces convolution_workspaces(const Footprint& call, const Tensor& input,
                                      const Tensor& output) {
  const ConvolutionBackend backend = choose_convolution_backend(call);
  if (backend == ConvolutionBackend::depthwise) return {};
  const bool is_transposed = call["transposed"].toBool();
  const ConvolutionShape shape = convolution_shape(call, output.sizes());
  if (backend == ConvolutionBackend::cublas) {  // It unfolds one image at a time.
    use_cublas(call.device);
    const int64_t unfolded =
        shape.channels * shape.taps * (shape.positions / input.size(0)) * input.element_size();
    return {unfolded, unfolded, unfolded};
  }
  const Tensor& images = is_transposed ? output : input;
  PassWorkspaces passes = cudnn_workspaces(
      shape, {input.size(0), images.numel() / images.size(1), input.element_size()});
  if (is_transposed) std::swap(passes.output, passes.input);
  return passes;
}

void convolution_workspace(const Footprint& call, const Tensor& input, const Tensor& weight) {
  if (input.numel() == 0 || call.result().numel() == 0) return;
  const at::MemoryFormat format = cuda_convolution_format(call);
  const Workspace copies[] = {in_convolution_format(call, input, format),
                              in_convolution_format(call, weight, format)};
  call.charge_results();
  const Workspace scratch =
      call.take(convolution_workspaces(call, input, call.result()).output, "convolution");
}

void convolution_backward_workspace(const Footprint& call, const Tensor& upstream,
                                    const Tensor& input, const Tensor& weight) {
  if (input.numel() == 0 || upstream.numel() == 0) return;
  {
    const at::MemoryFormat format = cuda_convolution_format(call);
    // A gradient in another format is converted once, and a slice is copied for each pass.
    const bool is_converted = upstream.suggest_memory_format() != format;
    const auto copy_upstream_if = [&](bool is_now) {
      return is_now ? in_convolution_format(call, upstream, format) : Workspace();
    };
    const Workspace copies[] = {in_convolution_format(call, input, format),
                                in_convolution_format(call, weight, format),
                                copy_upstream_if(is_converted)};
    const PassWorkspaces passes = convolution_workspaces(call, input, upstream);
    if (call.result(0).defined()) {
      call.charge(0);
      const Workspace slice = copy_upstream_if(!is_converted);
      const Workspace scratch = call.take(passes.input, "convolution");
    }
    if (call.result(1).defined()) {
      const Workspace slice = copy_upstream_if(!is_converted);
      call.charge(1);
      const Workspace scratch = call.take(passes.weight, "convolution");
    }
  }
  if (!call.result(2).defined()) return;
  call.charge(2);
  at::DimVector summed = {0};
  for (int64_t dim = 2; dim < upstream.dim(); ++dim) summed.push_back(dim);
  charge_reduction(call, upstream, summed, accumulator_bytes(upstream));
}

// The kernels read every tensor in the input's format.
void pooling_workspace(const Footprint& call) {
  call.charge_results();
  const Tensor& input = call["self"].toTensor();
  const at::MemoryFormat format = input.suggest_memory_format();
  const Workspace copies[] = {call.contiguous(input, format),
                              call.contiguous(call.tensor("grad_output"), format)};
}

// A transform that does not fit in a block's shared memory goes through a second buffer.
void fft_workspace(const Footprint& call, const Tensor& input, at::IntArrayRef dims) {
  constexpr int64_t kLongestInABlock = 1 << 14;
  call.charge_results();
  const Tensor& result = call.result();
  const bool is_long = std::ranges::any_of(dims, [&](int64_t dim) {
    return std::max(input.size(dim), result.size(dim)) > kLongestInABlock;
  });
  // cuFFT overwrites the input of a transform to real values.
  const bool is_to_real = !result.is_complex();
  const Workspace copy = call.copy_if(is_to_real || !input.is_non_overlapping_and_dense(), input);
  const Workspace scratch =
      call.take(is_long || is_to_real ? std::max(bytes_of(input), bytes_of(result)) : 0, "cuFFT");
}

}  // namespace

AMPDEV_WORKSPACES(table) {
  table.add({"convolution", "_convolution"}, convolution_workspace);
  table.add({"convolution_backward"}, convolution_backward_workspace);
  table.add({"max_pool2d_with_indices.*", "max_pool2d_with_indices_backward.*"}, pooling_workspace);
  table.add({"_fft_c2c.*", "_fft_r2c.*", "_fft_c2r.*"}, fft_workspace);
}

}  // namespace torch_ampdev::ops

#include "ops/convolution/backends.h"

#include "ampdrv/models.h"
#include "ops/checks.h"
#include "ops/precision.h"
#include "runtime/retyped.h"

namespace torch_ampdev::ops {
namespace {

// `_convolution` is given the switches, which a trace keeps. The other ops read torch's.
bool switch_or(const Arguments& call, std::string_view name, bool global) {
  const IValue& given = call.find(name);
  return given.isNone() ? global : given.toBool();
}

// A list of one value stands for every axis.
int64_t along_axis(const Arguments& call, std::string_view name, size_t axis) {
  const at::DimVector values = call[name].toDimVector();
  return values.empty() ? 0 : values[std::min(axis, values.size() - 1)];
}

at::MemoryFormat cudnn_format(const Arguments& call) {
  for (const std::string_view name : {"input", "weight"}) {
    const Tensor& tensor = call[name].toTensor();
    // A 1-D convolution runs as a 2-D one, on a contiguous copy of its input.
    const bool is_1d = tensor.dim() == 3;
    if (tensor.scalar_type() == at::kDouble) break;
    if (is_1d && name == "input") continue;
    const at::MemoryFormat format = (is_1d ? tensor.unsqueeze(2) : tensor).suggest_memory_format();
    if (format != at::MemoryFormat::Contiguous) return format;
  }
  return at::MemoryFormat::Contiguous;
}

}  // namespace

ConvolutionBackend choose_convolution_backend(const Arguments& call) {
  const Tensor& input = call["input"].toTensor();
  bool suits_cudnn = switch_or(call, "cudnn_enabled", at::globalContext().userEnabledCuDNN()) &&
                     (input.scalar_type() != at::kBFloat16 || ampdrv::current_model().major >= 8);
  for (int64_t axis = 0; axis < input.dim() - 2; ++axis) {
    suits_cudnn &= along_axis(call, "output_padding", axis) < along_axis(call, "stride", axis);
  }
  const int64_t groups = call["groups"].toInt();
  if (!call["transposed"].toBool() && groups > 1 && input.dim() > 2 && input.size(1) == groups &&
      (!suits_cudnn || cudnn_format(call) == at::MemoryFormat::Contiguous)) {
    return ConvolutionBackend::depthwise;
  }
  return suits_cudnn ? ConvolutionBackend::cudnn : ConvolutionBackend::cublas;
}

void check_convolution_dtype(const Call& call, const Tensor& input, const Tensor& weight) {
  const at::ScalarType type = input.scalar_type();
  if (!is_integer(type) || input.numel() == 0) return;
  const ConvolutionBackend backend = choose_convolution_backend(call);
  if (backend == ConvolutionBackend::cudnn && runtime::is_cuda_mode()) {
    runtime::once_not_implemented([&] {
      TORCH_CHECK(type == at::kByte || type == at::kChar || type == at::kInt,
                  "getCudnnDataTypeFromScalarType() not supported for ", type);
      TORCH_CHECK(false, "GET was unable to find an engine to execute this computation. ",
                  "cuDNN has no convolution of ", type, ": cast to a floating dtype.");
    });
  }
  const bool is_volume = weight.dim() == 5;
  const char* kernel = is_volume ? "slow_conv_dilated<>" : "slow_conv2d_cuda";
  if (backend == ConvolutionBackend::depthwise) {
    kernel = is_volume ? "conv_depthwise3d" : "conv_depthwise2d_forward_cuda";
  } else if (call["transposed"].toBool()) {
    kernel = is_volume ? "slow_conv_transpose3d_out_cuda" : "slow_conv_transpose2d_out_cuda";
  }
  check_kernel_dtype(kernel, type, /*is_supported=*/false);
}

at::MemoryFormat cuda_convolution_format(const Arguments& call) {
  return choose_convolution_backend(call) == ConvolutionBackend::cudnn
             ? cudnn_format(call)
             : at::MemoryFormat::Contiguous;
}

ConvolutionShape convolution_shape(const Arguments& call, at::IntArrayRef output_sizes) {
  const Tensor &input = call["input"].toTensor(), &weight = call["weight"].toTensor();
  // A transposed convolution is an ordinary one with its input and output exchanged.
  const bool is_transposed = call["transposed"].toBool();
  const int64_t groups = call["groups"].toInt();
  ConvolutionShape shape = {
      .groups = groups,
      .channels = weight.size(1),
      .filters = weight.size(0) / groups,
      .taps = c10::multiply_integers(weight.sizes().slice(2)),
      .positions = input.size(0) *
                   c10::multiply_integers((is_transposed ? input.sizes() : output_sizes).slice(2)),
      .has_channels_last = cudnn_format(call) != at::MemoryFormat::Contiguous,
      .is_volume = input.dim() == 5};
  for (int64_t axis = 0; axis < input.dim() - 2; ++axis) {
    shape.is_strided |= along_axis(call, "stride", axis) > 1;
    shape.is_dilated |= along_axis(call, "dilation", axis) > 1;
    shape.has_overlap |= weight.size(axis + 2) > along_axis(call, "stride", axis);
  }
  return shape;
}

Tf32Passes choose_tf32_passes(const Call& call, at::IntArrayRef output_sizes) {
  if (call["input"].toTensor().scalar_type() != at::kFloat || !has_tf32()) return {};
  const ConvolutionBackend backend = choose_convolution_backend(call);
  if (backend == ConvolutionBackend::cublas) {
    const bool rounds = cublas_uses_tf32();
    return {rounds, rounds, rounds};
  }
  if (!switch_or(call, "allow_tf32", at::globalContext().allowTF32CuDNN(at::Float32Op::CONV))) {
    return {};
  }
  Tf32Passes passes = passes_that_cudnn_rounds(convolution_shape(call, output_sizes));
  if (call["transposed"].toBool()) std::swap(passes.output, passes.input);
  return passes;
}

}  // namespace torch_ampdev::ops

#include "ops/precision.h"

#include <c10/util/env.h>

#include <span>

#include "ampdrv/models.h"
#include "kernels/isa.h"
#include "kernels/tf32.h"

namespace torch_ampdev::ops {
namespace {

// Empty outside cuDNN.
constinit thread_local std::optional<bool> is_cudnn_in_tf32;

bool is_nvidia_card_from(int major) {
  const ampdrv::Model& card = ampdrv::current_model();
  return runtime::is_cuda_mode() && card.major >= major && !card.name.starts_with("ascend");
}

}  // namespace

bool has_tf32() {
  // NVIDIA's libraries read it once.
  static const bool is_overridden = c10::utils::get_env("NVIDIA_TF32_OVERRIDE") == "0";
  return !is_overridden && is_nvidia_card_from(8);
}

bool cublas_uses_tf32() {
  if (!runtime::is_cuda_mode()) return false;
  if (is_cudnn_in_tf32) return *is_cudnn_in_tf32;
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
             at::Float32Precision::TF32 &&
         !at::NoTF32Guard::should_disable_tf32() && has_tf32();
}

bool cublas_sums_in_fp16() {
  return at::globalContext().allowFP16AccumulationCuBLAS() && !is_cudnn_in_tf32.has_value() &&
         is_nvidia_card_from(7);
}

CudnnProducts::CudnnProducts(bool uses_tf32) : outer_(std::exchange(is_cudnn_in_tf32, uses_tf32)) {}

CudnnProducts::~CudnnProducts() { is_cudnn_in_tf32 = outer_; }

Tensor rounded_to_tf32(const Tensor& tensor) {
  const Tensor copy = at::empty_like(tensor).copy_(tensor);
  const std::span words(static_cast<uint32_t*>(copy.mutable_data_ptr()), copy.nbytes() / 4);
  for (uint32_t& bits : words) bits = kernels::round_to_tf32(bits);
  return copy;
}

bool onednn_would_round(at::Float32Op op) {
  // It takes bf16 or TF32 only on a CPU that has instructions for them.
  const auto is_allowed = [&](at::Float32Precision precision, kernels::Format instructions) {
    return kernels::has_native_dot(instructions) &&
           at::globalContext().float32Precision(at::Float32Backend::MKLDNN, op) == precision;
  };
  return is_allowed(at::Float32Precision::BF16, kernels::Format::bf16) ||
         is_allowed(at::Float32Precision::TF32, kernels::Format::fp16);
}

Stack widen_to_double(const Call& call) {
  const at::ScalarType type = call.values[0].toTensor().scalar_type();
  const auto cast_each = [](Stack stack, at::ScalarType from, at::ScalarType to) {
    for (IValue& value : stack) {
      value = bridge::replace_tensors(value, [&](const Tensor& tensor) {
        return tensor.defined() && tensor.scalar_type() == from ? tensor.to(to) : tensor;
      });
    }
    return stack;
  };
  return cast_each(call.run_cpu_kernel(cast_each(call.values.vec(), type, at::kDouble)),
                   at::kDouble, type);
}

}  // namespace torch_ampdev::ops

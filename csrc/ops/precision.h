// What torch's switches do to the precision of products. Only CUDA mode follows them.
#pragma once

#include "ops/prelude.h"

namespace torch_ampdev::ops {

// Whether a library that is allowed TF32 would use it: the card has it, and the user has not set
// NVIDIA_TF32_OVERRIDE=0.
bool has_tf32();

bool cublas_uses_tf32();
bool cublas_sums_in_fp16();

// While one lives, this thread's matmuls stand for cuDNN's, which cuBLAS's switches do not reach.
class CudnnProducts {
 public:
  explicit CudnnProducts(bool uses_tf32);
  CudnnProducts(const CudnnProducts&) = delete;
  ~CudnnProducts();

 private:
  std::optional<bool> outer_;
};

// A rounded copy of an fp32 or complex64 CPU tensor, for the products that our kernels do not take.
Tensor rounded_to_tf32(const Tensor& tensor);

// Whether ATen's CPU kernels would round fp32 operands, as the CPU's own switches allow them to.
// torch.set_float32_matmul_precision sets those too. No GPU follows them, so no identity may.
bool onednn_would_round(at::Float32Op op);

// Runs ATen's kernel for a functional op in fp64, which oneDNN leaves alone.
Stack widen_to_double(const Call& call);

}  // namespace torch_ampdev::ops

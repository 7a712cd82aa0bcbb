// The sizes that CUDA's kernels cannot take, across the families: too large a grid of blocks, more
// elements than 32 bits can index, and too many dimensions.
#include "compat/size_limits.h"

#include <ATen/TensorIterator.h>
#include <ATen/native/CanUse32BitIndexMath.h>

#include "ops/grid.h"
#include "ops/prelude.h"
#include "runtime/hazards.h"

namespace torch_ampdev::ops {
namespace {

constexpr int64_t kMostInt = std::numeric_limits<int32_t>::max();
constexpr int64_t kMostGridHeight = 65535;  // And depth. Its width may be kMostInt.
constexpr int64_t kMostKernelDims = 25;

// The grid's height is the channels, and its depth is the batch.
template <int kSpatialDims>
void check_grid_of_planes(const Call& call) {
  const Tensor input = call.tensor("self");
  if (input.numel() == 0) return;
  for (int64_t dim = 0; dim < input.dim() - kSpatialDims; ++dim) {
    const bool is_channels = dim == input.dim() - kSpatialDims - 1;
    check_blocks(call, input.size(dim), kMostGridHeight, is_channels ? "channels" : "samples");
  }
}

void check_grid_of_groups(const Call& call) {
  if (call["output_mask"].toBoolList()[0] && call.tensor("input").numel() > 0) {
    check_blocks(call, call["group"].toInt(), kMostGridHeight, "groups");
  }
}

void check_grid_of_pairs(const Call& call, const Tensor& x1, const Tensor& x2, double p,
                         std::optional<int64_t> mode) {
  if (x1.dim() < 2 || x2.dim() < 2 || x1.size(-1) == 0) return;
  constexpr int64_t kManyRows = 25;
  const bool is_large = std::max(x1.size(-2), x2.size(-2)) > kManyRows;
  if (p == 2 && (mode == 1 || (mode.value_or(0) == 0 && is_large))) return;  // It is a matmul.
  const auto batch = at::infer_size_dimvector(x1.sizes().slice(0, x1.dim() - 2),
                                              x2.sizes().slice(0, x2.dim() - 2));
  check_blocks(call, c10::multiply_integers(batch) * x1.size(-2) * x2.size(-2), kMostInt, "pairs");
}

void check_32_bit_padding(const Call& call) {
  AMPDEV_CHECK_AS_CUDA(at::native::canUse32BitIndexMath(call.tensor("self")),
                       "input tensor must fit into 32-bit index math");
  const Tensor upstream = call.tensor("grad_output");
  AMPDEV_CHECK_AS_CUDA(!upstream.defined() || !call.family().starts_with("replication") ||
                           at::native::canUse32BitIndexMath(upstream),
                       "output gradient tensor must fit into 32-bit index math");
}

// With `channels`, only the kernel for channels_last has the limit, and it takes that many or more.
auto limits_upsampling(const char* kernel, const char* source, const char* target,
                       int64_t channels = 0) {
  return [=](const Call& call, const Tensor& given, at::IntArrayRef output_size) {
    if (given.dim() != std::ssize(output_size) + 2) return;
    if (channels > 0 && (given.size(1) < channels ||
                         given.suggest_memory_format() != at::MemoryFormat::ChannelsLast)) {
      return;
    }
    at::DimVector made(given.sizes().slice(0, 2));
    made.append(output_size.begin(), output_size.end());
    if (const IValue& sizes = call.find("input_size"); !sizes.isNone()) made = sizes.toDimVector();
    for (const auto& [name, sizes] : {std::pair{source, given.sizes()}, {target, made}}) {
      AMPDEV_CHECK_AS_CUDA(c10::multiply_integers(sizes) < kMostInt, kernel, " only supports ",
                           name, " tensors with less than INT_MAX elements, but got ", sizes);
    }
  };
}

void check_sorted_length(const Call& call, const Tensor& self) {
  AMPDEV_CHECK_AS_CUDA(self.numel() <= kMostInt || self.size(call["dim"].toInt()) <= kMostInt,
                       "The dimension being sorted can not have more than INT_MAX elements.");
}

void check_unique_count(const Tensor& self) {
  AMPDEV_CHECK_AS_CUDA(self.numel() <= kMostInt,
                       "cub sort does not support sorting more than INT_MAX elements");
}

// These kernels take a tensor's sizes and strides as they are.
void check_rank(const Tensor& self) {
  AMPDEV_CHECK_AS_CUDA(self.dim() < kMostKernelDims || self.numel() == 0,
                       "CUDA Tensors cannot have more than 25 dimensions");
}

// An elementwise kernel first merges the dimensions that it can.
void check_merged_rank(const Tensor& self, const Tensor& source) {
  if (self.dim() <= kMostKernelDims) return;
  const auto iterator = at::TensorIteratorConfig()
                            .check_all_same_dtype(false)
                            .resize_outputs(false)
                            .add_output(self)
                            .add_const_input(source)
                            .build();
  AMPDEV_CHECK_AS_CUDA(iterator.ndim() <= kMostKernelDims, "tensor has too many (>25) dims");
}

}  // namespace

void check_blocks(const Call& call, int64_t blocks, int64_t most, const char* of) {
  if (blocks <= most) return;
  constexpr int32_t kCudaErrorInvalidValue = 1;
  const std::string message =
      c10::str("CUDA error: invalid argument\nThe kernel of ", call.family(), " takes at most ",
               most, " ", of, ", but got ", blocks, ". Split the input into smaller calls.");
  if (!runtime::is_cuda_mode()) return runtime::warn_of_refusal(message);
  throw c10::AcceleratorError({__func__, __FILE__, __LINE__}, kCudaErrorInvalidValue, message);
}

AMPDEV_HOST_KERNELS(table) {
  table.check(cuda_rule, {"reflection_pad1d_backward.*"}, check_grid_of_planes<1>);
  table.check(cuda_rule, {"fractional_max_pool2d.*"}, check_grid_of_planes<2>);
  table.check(cuda_rule, {"fractional_max_pool3d.*"}, check_grid_of_planes<3>);
  table.check(cuda_rule, {"native_group_norm_backward"}, check_grid_of_groups);
  table.check(cuda_rule, {"_cdist_forward"}, check_grid_of_pairs);

  table.check(cuda_rule,
              {"reflection_pad1d.*", "reflection_pad1d_backward.*", "reflection_pad2d.*",
               "reflection_pad3d.*", "reflection_pad3d_backward.*", "replication_pad2d.*",
               "replication_pad2d_backward.*", "replication_pad3d_backward.*"},
              check_32_bit_padding);
  table.check(cuda_rule, {"upsample_nearest1d_backward.*", "_upsample_nearest_exact1d_backward.*"},
              limits_upsampling("upsample_nearest1d_backward", "output", "input"));
  table.check(cuda_rule, {"upsample_nearest2d_backward.*", "_upsample_nearest_exact2d_backward.*"},
              limits_upsampling("upsample_nearest_nhwc", "grad_output", "grad_input", 4));
  if (compat::kBilinearHas32BitIndices) {
    table.check(cuda_rule, {"upsample_bilinear2d.*"},
                limits_upsampling("upsample_bilinear2d_nhwc", "input", "output", 16));
  }
  table.check(cuda_rule, {"sort.*"}, check_sorted_length);
  table.check(cuda_rule, {"_unique", "_unique2"}, check_unique_count);

  table.check(cuda_rule,
              {"topk.*", "kthvalue.values", "median.dim_values", "nanmedian.dim_values",
               "index_reduce.*", "native_dropout"},
              check_rank);
  table.check(cuda_rule, {"copy_"}, check_merged_rank);
}

}  // namespace torch_ampdev::ops

// What ATen's kernels for pooling, padding, sampling, convolutions and FFTs take for granted.
#include "ops/requirements.h"

namespace torch_ampdev::ops {
namespace {

// The gradient has the batch and the channels of `self`. ATen checks little but the last `axes`.
Requirement same_planes(int64_t axes) {
  return [=](const Arguments& call) {
    const at::IntArrayRef input = call["self"].toTensor().sizes();
    const at::IntArrayRef gradient = call["grad_output"].toTensor().sizes();
    if (input.size() != gradient.size() || std::ssize(input) < axes) return;
    TORCH_CHECK(std::equal(input.begin(), input.end() - axes, gradient.begin()), call.family(),
                ": expected grad_output to have the batch and channels of self, ", input,
                ", but got shape ", gradient);
  };
}

CountOfCall plane_size(int64_t axes) {
  return [=](const Arguments& call) {
    int64_t size = 1;
    for (int64_t axis = 1; axis <= axes; ++axis) size *= call["self"].toTensor().size(-axis);
    return size;
  };
}

void check_reflection(const Arguments& call) {
  const at::DimVector padding = call["padding"].toDimVector();
  const Tensor& input = call["self"].toTensor();
  for (int64_t side = 0; side < std::ssize(padding); ++side) {
    TORCH_CHECK(padding[side] < input.size(-1 - side / 2),
                "Padding size should be less than the corresponding input dimension, but got: ",
                "padding ", at::IntArrayRef(padding), " for input ", input.sizes());
  }
}

at::DimVector sampled_shape(const Arguments& call) {
  const Tensor &input = call["input"].toTensor(), &grid = call["grid"].toTensor();
  at::DimVector shape(grid.sizes().slice(0, grid.dim() - 1));
  shape.insert(shape.begin() + 1, input.size(1));
  return shape;
}

int64_t weight_count(const Arguments& call) {
  return call["weight"].toTensor().size(0) * call["self"].toTensor().size(1) *
         c10::multiply_integers(call["kernel_size"].toDimVector());
}

void check_dims_differ(const Arguments& call) {
  const at::DimVector dims = call["dim"].toDimVector();
  TORCH_CHECK(std::set(dims.begin(), dims.end()).size() == dims.size(), "FFT dims must be unique");
}

// ATen takes one permuted volume for a batch of channels-last images, which it then refuses.
Results pool_volumes_in_order(const Call& call) {
  static const auto of_one = on_contiguous({"grad_output", "self", "out", "indices", "grad_input"});
  static const auto of_batch = on_contiguous({"out", "indices", "grad_input"});
  const bool has_out = call.destination().defined();
  return call["self"].toTensor().dim() == 4 ? of_one(call)
         : has_out                          ? of_batch(call)
                                            : kLeaveToAten;
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  for (const int64_t axes : {1, 2, 3}) {
    const auto backward = [&](const char* op) { return c10::str(op, axes, "d_backward.*"); };
    const Requirement same_rank = ranked({"grad_output"}, rank_of("self"));
    const Requirement planes = same_planes(axes), has_values = filled({"self"}, axes);
    require(table, {backward("reflection_pad"), backward("replication_pad")},
            {counted({"padding"}, exactly(2 * axes)), same_rank, planes, has_values});
    require(table, {backward("reflection_pad")}, {check_reflection});
    if (axes == 1) continue;

    require(table, {backward("avg_pool")}, {planes});
    require(table, {backward("_adaptive_avg_pool")}, {same_rank, planes, has_values});
    require(table, {backward("adaptive_max_pool")}, {planes, below({"indices"}, plane_size(axes))});
    require(table, {c10::str("max_pool", axes, "d_with_indices_backward.*")},
            {planes, shaped({"indices"}, shape_of("grad_output"))});
    require(table, {backward("fractional_max_pool")},
            {counted({"output_size"}, exactly(axes)), same_rank, planes,
             shaped({"indices"}, shape_of("grad_output")), below({"indices"}, plane_size(axes))});
    table.add(structure, {backward("adaptive_max_pool"), backward("fractional_max_pool")},
              on_contiguous({"indices", "grad_input"}));

    bridge::Names samplers = {backward("grid_sampler_")};
    if (axes == 2) samplers.push_back("_grid_sampler_2d_cpu_fallback_backward");
    require(table, samplers,
            {ranked({"input", "grid"}, exactly(axes + 2)), shaped({"grad_output"}, sampled_shape)});
  }
  require(table, {"reflection_pad3d.*"}, {counted({"padding"}, exactly(6))});
  // ATen skips an index of -1. In two dimensions CUDA skips any stray one, as pooling.cpp does.
  require(table, {"max_pool3d_with_indices_backward.*"}, {below({"indices"}, plane_size(3), -1)});
  require(table, {"adaptive_avg_pool3d_backward.grad_input"},
          {ranked({"grad_output"}, rank_of("self")), same_planes(3), filled({"self"}, 3)});
  table.add(structure, {"adaptive_avg_pool3d_backward.grad_input", "upsample_bicubic2d_backward.*"},
            on_contiguous({"grad_input"}));
  table.add(structure, {"max_pool3d_with_indices.*", "max_pool3d_with_indices_backward.*"},
            pool_volumes_in_order);
  // It is registered as a composite, but reads its tensors' memory.
  table.add(structure, {"_grid_sampler_2d_cpu_fallback_backward"}, leave_to_aten);

  require(table, {"_slow_conv2d_backward.*"},
          {counted({"kernel_size", "stride", "padding"}, exactly(2)), ranked({"self"}, exactly(4)),
           sized({"grad_output"}, 0, size_of("self", 0)), counted({"weight"}, weight_count)});
  table.add(structure, {"_slow_conv2d_backward.*"},
            on_contiguous({"self", "weight", "grad_input", "grad_weight", "grad_bias"}));

  require(table, {"_fft_r2c.*", "_fft_c2r.*", "_fft_c2c.*"},
          {below({"dim"}, rank_of("self")), check_dims_differ});
}

AMPDEV_DEVICE_OPS(table) {
  require(table, {"_convolution_double_backward"}, {ranked({"gO"}, rank_of("weight"))});
}

}  // namespace torch_ampdev::ops

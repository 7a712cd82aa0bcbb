// What ATen's kernels for embeddings, segments and windows take for granted.
#include "ops/requirements.h"

namespace torch_ampdev::ops {
namespace {

constexpr int64_t kSumMode = 0, kMeanMode = 1, kMaxMode = 2;

// Without offset2bag, ATen finds each index's bag by counting the offsets up to it.
void check_bags(const Arguments& call) {
  const int64_t indices = call["indices"].toTensor().numel();
  if (indices == 0) return;
  if (call["offset2bag"].toTensor().numel() > 0) {
    return counted({"offset2bag"}, exactly(indices))(call);
  }
  const std::vector<int64_t> offsets = integers_of(call["offsets"]);
  const int64_t bags = call["grad"].toTensor().size(0);
  const auto begins_bag = [&](int64_t offset) { return offset < indices; };
  TORCH_CHECK(
      !offsets.empty() && offsets[0] == 0 && std::ranges::count_if(offsets, begins_bag) <= bags,
      call.family(), ": expected offsets to start at 0, and to mark at most ", bags, " bags");
}

int64_t bag_boundaries(const Arguments& call) { return call["indices"].toTensor().numel() + 1; }

void check_has_a_bag(const Arguments& call) {
  const int64_t bags = call["offsets"].toTensor().numel() - call["include_last_offset"].toBool();
  TORCH_CHECK(bags > 0 || call["indices"].toTensor().numel() == 0, call.family(),
              ": expected offsets to mark a bag for the indices");
}

void check_segments(const Arguments& call) {
  const Tensor &data = call["data"].toTensor(), offsets = call.tensor("offsets");
  const Tensor bounds = offsets.defined() ? offsets : call.tensor("lengths");
  const int64_t axis = at::maybe_wrap_dim(call["axis"].toInt(), data.dim());
  const bool is_forward = call.family() == "segment_reduce";
  if (!bounds.defined()) return;  // ATen refuses that.
  if (is_forward && bounds.dim() != axis + 1) return;
  TORCH_CHECK(data.dim() > 0 && bounds.dim() == axis + 1 &&
                  bounds.sizes().slice(0, axis) == data.sizes().slice(0, axis),
              "segment_reduce: lengths or offsets of shape ", bounds.sizes(),
              " do not divide axis ", axis, " of data of shape ", data.sizes());
  if (is_forward && !offsets.defined() && !call["unsafe"].toBool()) return;  // ATen checks those.
  const Tensor lengths = offsets.defined() ? offsets.diff() : bounds;
  const Tensor ends = offsets.defined() ? offsets : lengths.cumsum(-1);
  TORCH_CHECK(lengths.ge(0).all().item<bool>() &&
                  (ends.ge(0) & ends.le(data.size(axis))).all().item<bool>(),
              "segment_reduce: each segment must lie within the ", data.size(axis),
              " values along the axis");
  at::DimVector reduced(data.sizes());
  reduced[axis] = lengths.size(-1);
  shaped({"grad", "output"}, [&](const Arguments&) { return reduced; })(call);
}

at::DimVector unfolded_shape(const Arguments& call) {
  const Tensor input = at::empty({}).expand(call["input_sizes"].toDimVector());
  return at::DimVector(
      input.unfold(call["dim"].toInt(), call["size"].toInt(), call["step"].toInt()).sizes());
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  const Requirement in_table = below({"indices"}, value_of("num_weights"));
  const Requirement in_gradient = below({"offset2bag"}, size_of("grad", 0));
  const Requirement one_each = counted({"offset2bag", "per_sample_weights"}, numel_of("indices"));
  require(table, {"embedding_dense_backward"}, {when("scale_grad_by_freq", true, {in_table})});
  const bridge::Names bags = {"_embedding_bag", "_embedding_bag_forward_only"};
  require(table, bags,
          {below({"mode"}, exactly(3)), below({"offsets"}, bag_boundaries),
           when("mode", kMaxMode, {check_has_a_bag})});
  table.add(structure, bags, on_contiguous({"indices", "offsets"}));
  require(table, {"_embedding_bag_dense_backward"},
          {ranked({"grad"}, exactly(2)), ranked({"indices"}, exactly(1)),
           below({"mode"}, exactly(3)), in_table, when("mode", kSumMode, {one_each, in_gradient}),
           when("mode", kMeanMode,
                {one_each, in_gradient, below({"offset2bag"}, numel_of("bag_size"))})});
  require(table, {"_embedding_bag_per_sample_weights_backward"},
          {below({"indices"}, size_of("weight", 0)), check_bags, in_gradient});
  const bridge::Names segments = {"segment_reduce", "_segment_reduce_backward"};
  require(table, segments, {check_segments});
  table.add(structure, segments, on_contiguous({"grad", "output", "data", "lengths", "offsets"}));
  require(table, {"unfold_backward"}, {shaped({"grad_in"}, unfolded_shape)});
}

}  // namespace torch_ampdev::ops

// What ATen's kernels for attention take for granted.
#include "ops/requirements.h"

namespace torch_ampdev::ops {
namespace {

at::DimVector one_for_each_query(const Arguments& call) {
  return at::DimVector(call["query"].toTensor().sizes().slice(0, 3));
}

void check_head_groups(const Arguments& call) {
  TORCH_CHECK(call["query"].toTensor().size(1) % call["key"].toTensor().size(1) == 0,
              "Number of heads in key and value must divide the number of heads in query");
}

void check_bias_dtype(const Arguments& call) {
  const at::ScalarType type = call["qkv"].toTensor().scalar_type();
  const at::ScalarType found = call["qkv_bias"].toTensor().scalar_type();
  TORCH_CHECK(found == type, "expected scalar type ", type, " but found ", found);
}

}  // namespace

AMPDEV_HOST_KERNELS(table) {
  const bridge::Names flash = {"_scaled_dot_product_flash_attention_for_cpu_backward"};
  require(table, flash,
          {ranked({"query", "key"}, exactly(4)), filled({"query", "key"}, 3), check_head_groups,
           sized({"key"}, 0, size_of("query", 0)), sized({"key"}, 3, size_of("query", 3)),
           shaped({"value"}, shape_of("key")), shaped({"grad_out", "out"}, shape_of("query")),
           shaped({"logsumexp"}, one_for_each_query)});
  table.add(structure, flash, on_contiguous({"grad_out", "query", "key", "value", "out"}));
  require(table, {"_transform_bias_rescale_qkv"},
          {ranked({"qkv"}, exactly(3)), filled({"qkv"}), at_least({"num_heads"}, 1),
           counted({"qkv_bias"}, size_of("qkv", 2)), check_bias_dtype});
}

}  // namespace torch_ampdev::ops

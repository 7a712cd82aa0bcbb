#include "distributed/nccl_checks.h"

#include <algorithm>

#include "ampdrv/models.h"
#include "distributed/errors.h"
#include "runtime/hazards.h"

namespace torch_ampdev::distributed {
namespace {

using c10d::ReduceOp;

template <typename Error, typename... Words>
void require(bool condition, const Words&... words) {
  if (condition) return;
  if (!runtime::is_cuda_mode()) return runtime::warn_of_refusal(c10::str(words...));
  throw Error(c10::str(words...));
}

bool is_one_of(const Request& request, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, request.name) > 0;
}

bool is_nccl_float8(at::ScalarType dtype) {
  return dtype == at::kFloat8_e4m3fn || dtype == at::kFloat8_e5m2;
}

void check_dtype(const Request& request, at::ScalarType dtype) {
  if (at::isFloatingType(dtype) || at::isComplexType(dtype) || dtype == at::kBool ||
      dtype == at::kByte || dtype == at::kChar || dtype == at::kInt || dtype == at::kLong) {
    return;
  }
  // These go through torch.cuda.nccl, which has a message of its own.
  require<TypeAndRuntimeError>(
      !is_one_of(request, {"alltoall_", "alltoall_base_", "gather_", "scatter_"}),
      "Unconvertible NCCL type ", dtype);
  TORCH_CHECK_TYPE(false,
                   "Input tensor data type is not supported for NCCL process group: ", dtype);
}

void check_layout(const Request& request, const at::Tensor& tensor, bool is_in_list_of_ranks) {
  require<RuntimeAndValueError>(
      !tensor.is_sparse() || request.name != "allreduce_",
      "NCCL does not support all_reduce with sparse tensors. Please use dense tensors instead.");
  TORCH_CHECK_VALUE(!tensor.is_sparse(), "Tensors must be CUDA and dense");
  if (tensor.is_contiguous(tensor.suggest_memory_format())) return;
  if (is_in_list_of_ranks && !request.gives_nccl_raw_memory()) return;
  if (request.is_point_to_point() || request.name == "allreduce_coalesced_") {
    TORCH_CHECK_VALUE(tensor.is_non_overlapping_and_dense(), "Tensors ",
                      request.is_point_to_point() ? "for P2P " : "",
                      "must be non-overlapping and dense");
    return;
  }
  const bool is_unchecked = is_in_list_of_ranks || request.name.ends_with("tensor_coalesced_") ||
                            is_one_of(request, {"_reduce_scatter_base_", "scatter_"});
  TORCH_CHECK_VALUE(is_unchecked, "Tensors must be contiguous");
  runtime::warn_of_hazard(c10::str(
      "A tensor of ", request.name, " has the strides ", tensor.strides(),
      ". NCCL ignores them, and takes the elements as they lie in memory. Call .contiguous()."));
}

void check_reduction(ReduceOp::RedOpType op, at::ScalarType dtype) {
  TORCH_CHECK_VALUE(op != ReduceOp::BAND && op != ReduceOp::BOR && op != ReduceOp::BXOR,
                    "Cannot use ReduceOp.",
                    op == ReduceOp::BAND ? "BAND" : (op == ReduceOp::BOR ? "BOR" : "BXOR"),
                    " with NCCL. Use a gloo group.");
  TORCH_CHECK_TYPE(op != ReduceOp::AVG || dtype != at::kBool,
                   "Cannot use ReduceOp.AVG with boolean inputs");
}

void check_small_floats(const Request& request, at::ScalarType dtype) {
  if (c10::isFloat8Type(dtype) && request.reduction) {
    require<c10::Error>(is_nccl_float8(dtype), "Unsupported Float8 type for NCCL reduction");
    require<c10::TypeError>(*request.reduction != ReduceOp::PREMUL_SUM,
                            "PreMulSum Data type must be half, float, bfloat16 or double");
    require<c10::DistBackendError>(ampdrv::current_model().major >= 9,
                                   "NCCL error: invalid argument. FP8 reduction support begins "
                                   "with sm90 capable devices.");
  } else {
    require<c10::TypeError>(
        dtype != at::kFloat8_e8m0fnu && dtype != at::kFloat4_e2m1fn_x2,
        "Input tensor data type is not supported for NCCL process group: ", dtype);
  }
}

// gloo would refuse these too, in other words, or would read outside its table of peers.
void check_ranks(const Request& request) {
  const int size = request.group->getSize();
  const c10::IValue& given =
      request.is_point_to_point() ? request.peer() : request.find("root_rank");
  if (given.isNone() || (given.toInt() >= 0 && given.toInt() < size)) return;
  if (!request.is_nccl() && !request.is_point_to_point()) return;
  require<ValueAndRuntimeError>(!is_one_of(request, {"gather_", "scatter_"}),
                                "ProcessGroupNCCL: invalid root rank: ", given.toInt());
  TORCH_CHECK_WITH(DistBackendError, false, request.is_nccl() ? "NCCL error: " : "",
                   "invalid argument. There is no rank ", given.toInt(), " in a group of ", size,
                   ".");
}

void check_sizes(const Request& request) {
  const int ranks = request.group->getSize();
  if (request.name == "_allgather_base_") {
    const at::Tensor &output = request.stack[0].toTensor(), &input = request.stack[1].toTensor();
    require<TypeAndRuntimeError>(output.dtype() == input.dtype(),
                                 "output tensor must have the same type as input tensor");
    require<ValueAndRuntimeError>(
        output.numel() == input.numel() * ranks,
        "output tensor size must be equal to world_size times input tensor size");
  } else if (request.name == "_reduce_scatter_base_") {
    const at::Tensor &output = request.stack[0].toTensor(), &input = request.stack[1].toTensor();
    require<TypeAndRuntimeError>(output.dtype() == input.dtype(),
                                 "input tensor must be the same type as the output tensor.");
    require<ValueAndRuntimeError>(
        input.numel() == output.numel() * ranks,
        "input tensor must be the same size as output size times world size");
  } else if (request.name == "allreduce_coalesced_") {
    const Tensors tensors = request.tensors();
    for (const at::Tensor& tensor : tensors) {
      require<TypeAndRuntimeError>(tensor.dtype() == tensors[0].dtype(),
                                   "Tensors must have identical type");
    }
  }
}

void check_shapes_at_root(const Request& request) {
  const bool gathers = request.name == "gather_";
  if (!gathers && request.name != "scatter_") return;
  const Tensors parts = request.tensors_at(gathers ? 0 : 1), own = request.tensors_at(gathers);
  for (size_t index = 0; index < parts.size() && !own.empty(); ++index) {
    require<ValueAndRuntimeError>(parts[index].sizes() == own[0].sizes(),
                                  "ProcessGroupNCCL::", gathers ? "gather" : "scatter",
                                  ": invalid tensor size at index ", index, " (expected ",
                                  c10d::toString(own[0].sizes()), ", got ",
                                  c10d::toString(parts[index].sizes()), ")");
  }
}

void check_what_only_gloo_takes(const Request& request) {
  TORCH_CHECK_NOT_IMPLEMENTED(request.name != "recv_any_source_",
                              "ProcessGroupNCCL does not support recvAnysource. Give `src`.");
  for (size_t position = 0; position < request.tensor_arguments; ++position) {
    const c10::IValue& value = request.stack[position];
    for (const at::Tensor& tensor : request.tensors_at(position)) {
      check_layout(request, tensor,
                   /*is_in_list_of_ranks=*/value.isList() && !value.isTensorList());
      check_dtype(request, tensor.scalar_type());
      if (request.reduction) check_reduction(*request.reduction, tensor.scalar_type());
    }
  }
}

}  // namespace

void check_as_nccl(const Request& request, c10::Device device) {
  check_ranks(request);
  if (request.has_gloos_limits()) return;
  require<c10::NotImplementedError>(request.name != "allgather_coalesced_",
                                    "ProcessGroupNCCL does not support allgather_coalesced");
  if (request.is_nccl()) {
    check_what_only_gloo_takes(request);
    check_sizes(request);
  }
  check_shapes_at_root(request);
  check_small_floats(request, request.tensors().at(0).scalar_type());
  const std::optional<c10::Device> bound = request.group->getBoundDeviceId();
  require<c10::DistBackendError>(
      !bound || *bound == device || device.is_cpu(),
      "Attempt to perform collective on tensor not on device passed to init_process_group. "
      "Tensor found on device ",
      device, " but backend constrained to ", bound.value_or(device), ".");
}

}  // namespace torch_ampdev::distributed

#include "distributed/host_buffers.h"

#include "runtime/allocator.h"
#include "runtime/identity.h"

namespace torch_ampdev::distributed {
namespace {

double premultiplier_of(const c10d::ReduceOp& reduction) {
  const auto* given =
      static_cast<const c10d::NCCLPreMulSumSupplement*>(reduction.supplement_.get());
  TORCH_CHECK_VALUE(given, "ReduceOp.PREMUL_SUM needs a factor.");
  return given->tensor_factor.defined() ? given->tensor_factor.item<double>()
                                        : given->double_factor;
}

// gloo goes on after the call has returned, and the program may resize the tensor meanwhile, as
// FSDP does. So gloo's tensor holds the memory itself. It leaves the storage to `InFlight`, since
// gloo's thread lets go at a moment of its own, which would then show in the ledger.
at::Tensor holding_memory(const at::Tensor& alias, const at::Tensor& tensor) {
  if (!runtime::is_ours(tensor.device()) || alias.numel() == 0) return alias;
  const std::shared_ptr<void> memory = runtime::hold_memory(tensor.storage());
  if (!memory) return alias;  // It is not the device's own.
  at::Tensor held = at::from_blob(
      const_cast<void*>(alias.const_data_ptr()), alias.sizes(), alias.strides(), [memory](void*) {},
      alias.options());
  held._set_conj(alias.is_conj());
  held._set_neg(alias.is_neg());
  return held;
}

}  // namespace

HostBuffers::HostBuffers(Request& request, c10::Device device)
    : request_(request), aliases_(device) {
  const Tensors outputs = request.tensors_at(0);
  if (request.reduction && !outputs.empty()) choose_reduction(outputs[0].scalar_type());
  is_discarded_ =
      request.name == "reduce_" && request["root_rank"].toInt() != request.group->getRank();
  for (size_t position = 0; position < request.tensor_arguments; ++position) {
    request.stack[position] = convert(request.stack[position], /*is_output=*/position == 0);
  }
}

void HostBuffers::choose_reduction(at::ScalarType dtype) {
  using c10d::ReduceOp;
  ReduceOp::RedOpType op = *request_.reduction;
  const bool is_floating = at::isFloatingType(dtype);
  if (op == ReduceOp::PREMUL_SUM) {
    TORCH_CHECK_TYPE(is_floating, "PreMulSum needs a floating-point tensor, not ", dtype);
    factor_ = premultiplier_of(*request_.reduction);
    op = ReduceOp::SUM;
  } else if (op == ReduceOp::AVG && dtype != at::kBool) {
    // NCCL scales floats first, so a mean in half precision does not overflow on the way.
    if (is_floating) factor_ = 1.0 / request_.group->getSize();
    divides_after_ = !is_floating;
    op = ReduceOp::SUM;
  } else if (op == ReduceOp::SUM && dtype == at::kBool) {
    op = ReduceOp::MAX;
  }
  request_["reduce_op"] = c10::make_intrusive<ReduceOp>(op);
}

c10::IValue HostBuffers::convert(const c10::IValue& value, bool is_output) {
  if (value.isTensor()) return convert(value.toTensor(), is_output);
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) list.push_back(convert(item, is_output));
  return list;
}

at::Tensor HostBuffers::convert(const at::Tensor& tensor, bool is_output) {
  at::Tensor alias = aliases_.to_host(tensor, is_output);
  if (alias.is_sparse()) {
    is_sparse_ = true;
    return factor_ ? alias.mul_(*factor_) : alias;
  }
  alias = holding_memory(alias, tensor);
  // gloo has no float8. Moving it needs only its bytes.
  const bool is_float8 = c10::isFloat8Type(alias.scalar_type());
  if (is_float8 && !request_.reduction) alias = alias.view(at::kByte);
  if ((request_.is_in_place() || request_.gives_nccl_raw_memory()) &&
      alias.is_non_overlapping_and_dense()) {
    alias = alias.as_strided({alias.numel()}, {1}).view(alias.sizes());
  }

  at::Tensor buffer = is_float8 && request_.reduction ? alias.to(at::kFloat) : alias;
  if (!request_.is_point_to_point()) buffer = buffer.contiguous();
  const bool is_scaled = factor_ && (!is_output || request_.is_in_place());
  if (is_discarded_ || (is_scaled && !is_output)) buffer = buffer.clone();
  if (is_scaled) buffer.mul_(*factor_);
  if (is_output && !is_discarded_) {
    if (divides_after_) to_divide_.push_back(buffer);
    if (!buffer.is_same(alias)) copies_.emplace_back(alias, buffer);
  }
  return keeps_shapes() ? buffer : buffer.view({-1});
}

// NCCL compares element counts where gloo compares shapes. Split sizes are of the first dimension.
bool HostBuffers::keeps_shapes() const {
  const auto has_splits = [&](std::string_view argument) {
    const c10::IValue& sizes = request_.find(argument);
    return sizes.isList() && !sizes.toListRef().empty();
  };
  return request_.is_point_to_point() || request_.has_gloos_limits() ||
         has_splits("input_split_sizes") || has_splits("output_split_sizes");
}

void HostBuffers::finish() {
  for (at::Tensor& sum : to_divide_) sum.div_(request_.group->getSize(), "trunc");
  for (auto& [alias, buffer] : copies_) alias.copy_(buffer);
  if (is_sparse_) aliases_.write_back();
}

}  // namespace torch_ampdev::distributed

#include "distributed/request.h"

namespace torch_ampdev::distributed {

Request::Request(const bridge::Arguments& call)
    : op(call.op),
      name(std::string_view(op.schema().name()).substr(std::string_view("c10d::").size())),
      stack(call.values.vec()),
      tensor_arguments(call.position_of("process_group")),
      group(stack[tensor_arguments].toCustomClass<c10d::ProcessGroup>()) {
  if (const c10::IValue& given = call.find("reduce_op"); !given.isNone()) {
    reduction = given.toCustomClass<c10d::ReduceOp>();
  }
}

Tensors Request::tensors() const {
  Tensors all = is_in_place() ? Tensors() : tensors_at(1);
  std::ranges::copy(tensors_at(0), std::back_inserter(all));
  return all;
}

Tensors Request::tensors_at(size_t position) const {
  Tensors tensors;
  bridge::for_each_tensor(stack[position],
                          [&](const at::Tensor& tensor) { tensors.push_back(tensor); });
  return tensors;
}

}  // namespace torch_ampdev::distributed

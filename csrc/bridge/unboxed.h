#pragma once

#include <torch/library.h>

#include <array>

#include "bridge/bridge.h"

namespace torch_ampdev::bridge {

// The kernel that takes an op across the bridge. For the commonest signatures it has an unboxed
// entry too, which borrows its tensors. The dispatcher's boxing would add a reference to each, and
// for a tensor that only Python holds, that takes the GIL twice.
torch::CppFunction make_bridged_kernel(const c10::OperatorHandle& op, at::Layout layout);

template <size_t kCount>
class BorrowedArguments {
 public:
  template <typename... Arguments>
  explicit BorrowedArguments(const Arguments&... arguments) : values{borrow(arguments)...} {}
  BorrowedArguments(const BorrowedArguments&) = delete;

  ~BorrowedArguments() {
    for (c10::IValue& value : values) {
      if (value.isTensor()) Traits::destroyBorrow(value.toTensor());
    }
  }

  std::array<c10::IValue, kCount> values;

 private:
  using Traits = c10::MaybeOwnedTraits<at::Tensor>;

  static c10::IValue borrow(const at::Tensor& tensor) { return Traits::createBorrow(tensor); }
  // The destructor takes every tensor for a borrowed one.
  static c10::IValue borrow(const std::optional<at::Tensor>& tensor) {
    return tensor ? borrow(*tensor) : c10::IValue();
  }
  static c10::IValue borrow(const auto& value) { return value; }
};

// Crosses the bridge with an op's own C++ arguments.
template <typename Signature>
class UnboxedOp;

template <typename Result, typename... Arguments>
class UnboxedOp<Result(Arguments...)> {
 public:
  explicit UnboxedOp(const c10::OperatorHandle& op) : bridged_(std::make_shared<BridgedOp>(op)) {}

  Result operator()(Arguments... arguments) const {
    Stack results = bridged_->run(BorrowedArguments<sizeof...(Arguments)>(arguments...).values);
    if constexpr (std::is_void_v<Result>) {
      return;
    } else if constexpr (std::is_reference_v<Result>) {
      return std::get<at::Tensor&>(std::tuple<Arguments...>(arguments...));
    } else {
      return c10::impl::PopResult<Result>::call(results);
    }
  }

 private:
  std::shared_ptr<const BridgedOp> bridged_;
};

}  // namespace torch_ampdev::bridge

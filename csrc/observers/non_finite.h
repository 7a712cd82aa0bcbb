#pragma once

#include <ATen/core/Tensor.h>

#include <unordered_set>
#include <vector>

#include "bridge/call.h"

namespace torch_ampdev::observers {

// A CPU tensor's stored numbers, as a real, dense view with no repeats. Undefined if the tensor
// cannot hold inf or NaN.
at::Tensor stored_values(const at::Tensor& tensor);

// Whether a CPU tensor of any dtype, dense or COO, holds no inf or NaN.
bool is_finite(const at::Tensor& tensor);

// Finds where one op makes inf or NaN from finite inputs. An observer constructs it before the op
// runs, and asks it afterwards.
//
// Memory that the op only overwrites is no input, and memory that it leaves unwritten is no
// output. Nor is a CPU tensor that it copies to. An op that works through lists item by item is
// judged item by item.
class NonFiniteCheck {
 public:
  explicit NonFiniteCheck(const bridge::Call& call);

  // The results and written arguments that the op has computed.
  std::vector<at::Tensor> outputs(const bridge::Stack& results) const;

  // The results and written arguments that hold inf or NaN although their inputs did not.
  std::vector<at::Tensor> newly_non_finite(const bridge::Stack& results);

 private:
  static constexpr size_t kEveryItem = -1;

  struct Operand {
    at::Tensor tensor;
    size_t item;  // Its place in a list that is worked through item by item, or kEveryItem.
  };

  std::vector<Operand> judged(const bridge::Stack& results) const;
  void collect(const c10::IValue& value, std::vector<Operand>& operands) const;
  void scan_inputs();
  bool had_finite_inputs(size_t item) const;

  bool is_itemwise_;
  std::vector<bool> is_result_judged_;
  std::vector<Operand> unscanned_inputs_;
  std::vector<Operand> outputs_;
  std::unordered_set<size_t> non_finite_items_;
};

}  // namespace torch_ampdev::observers

#pragma once

#include <ATen/core/boxing/impl/make_boxed_from_unboxed_functor.h>

#include <functional>
#include <initializer_list>
#include <string>
#include <unordered_map>
#include <vector>

#include "bridge/call.h"
#include "bridge/fill_block.h"

namespace torch_ampdev::bridge {

// Replaces the arguments on the stack, which are CPU aliases, with the results. ATen calls made
// inside it run stock CPU kernels, with autograd and autocast off.
using HostKernel = std::function<void(const Call&, Stack&)>;

// Runs before the kernel, and throws for arguments that CUDA refuses.
using Check = std::function<void(const Call&, const Stack&)>;

struct HostEntry {
  std::vector<Check> checks;
  HostKernel kernel;  // If empty, ATen's CPU kernel runs.
  bool is_serial_if_small = false;
};

// The ops that do not simply run ATen's CPU kernel.
//
// A name is an overload of aten, such as "mm.out", or of another namespace, such as "c10d::send".
// "add.*" names every overload of add and add_ that has a CPU kernel. A kernel on the `.out`
// overload of a structured op also serves its functional and in-place forms.
class HostKernels {
 public:
  using Names = std::initializer_list<std::string_view>;

  // An op has one kernel at most, and any number of checks.
  void add(const HostKernel& kernel, Names names);
  void check(const Check& check, Names names);
  // The first argument, a tensor, says whether a call is small.
  void keep_small_calls_on_one_thread(Names names);

  const HostEntry* find(const c10::OperatorName& op) const;
  bool has_kernel_in_family_of(const c10::OperatorName& op) const;

 private:
  std::unordered_map<c10::OperatorName, HostEntry> entries_;
};

// Built at the first call, from every AMPDEV_HOST_KERNELS block in the library.
const HostKernels& host_kernels();

bool defer_host_kernels(void (*fill)(HostKernels&));

#define AMPDEV_HOST_KERNELS(table)                              \
  AMPDEV_FILL_BLOCK(::torch_ampdev::bridge::defer_host_kernels, \
                    ::torch_ampdev::bridge::HostKernels& table)

// Makes a host kernel of a function that takes the Call and then the op's own C++ arguments, with
// int64_t in place of SymInt.
template <typename Result, typename... Arguments>
HostKernel typed(Result (*function)(const Call&, Arguments...)) {
  return [function](const Call& call, Stack& stack) {
    TORCH_INTERNAL_ASSERT(stack.size() == sizeof...(Arguments), "the host kernel of ",
                          call.op.operator_name(), " does not match its schema");
    const auto run = [&]<size_t... I>(std::index_sequence<I...>) -> Result {
      return function(
          call, c10::impl::ivalue_to_arg<typename c10::impl::decay_if_not_tensor<Arguments>::type,
                                         true>::call(stack[I])...);
    };
    if constexpr (std::is_void_v<Result>) {
      run(std::index_sequence_for<Arguments...>());
      stack.clear();
    } else {
      // By value: a reference would point into the stack.
      using Owned = c10::impl::decay_if_tuple_t<Result>;
      Owned result = run(std::index_sequence_for<Arguments...>());
      stack.clear();
      c10::impl::push_outputs<Owned, true>::call(std::move(result), &stack);
    }
  };
}

}  // namespace torch_ampdev::bridge

// What a kernel takes for granted about its arguments, and would read or write out of bounds
// without. Most of ATen's backward kernels trust their caller, on a GPU too.
#pragma once

#include "ops/prelude.h"

namespace torch_ampdev::ops {

using Requirement = std::function<void(const Arguments&)>;
using Requirements = std::vector<Requirement>;
using ArgumentNames = std::vector<std::string_view>;

// They are checked in order, so each may rely on those before it.
void require(bridge::HostKernels& table, const bridge::Names& ops, Requirements requirements);

// For composites, which never reach the bridge. Their requirements must not read values.
void require(bridge::DeviceOps& table, const bridge::Names& ops, Requirements requirements);

// What an argument is measured against.
using ShapeOfCall = std::function<at::DimVector(const Arguments&)>;
using CountOfCall = std::function<int64_t(const Arguments&)>;

ShapeOfCall shape_of(std::string_view tensor);
CountOfCall size_of(std::string_view tensor, int64_t dim);
CountOfCall rank_of(std::string_view tensor);
CountOfCall numel_of(std::string_view tensor);
CountOfCall value_of(std::string_view integer);
CountOfCall exactly(int64_t count);

// Optional tensors are not None. The other requirements pass those that are, and any name that
// the overload lacks.
Requirement given(ArgumentNames names);

Requirement ranked(ArgumentNames names, CountOfCall rank);
Requirement shaped(ArgumentNames names, ShapeOfCall shape);
Requirement sized(ArgumentNames names, int64_t dim, CountOfCall size);

// For lists, and tensors that are read as one.
Requirement counted(ArgumentNames names, CountOfCall count);

// None of the last `dims` dimensions is empty.
Requirement filled(ArgumentNames names, int64_t dims = INT64_MAX);

// The values of integer tensors, lists or numbers are at least `least`, and less than `limit`.
Requirement below(ArgumentNames names, CountOfCall limit, int64_t least = 0);
Requirement at_least(ArgumentNames names, int64_t least);

// Only for calls in which a bool or integer argument has that value.
Requirement when(std::string_view name, int64_t value, Requirements requirements);

// The values of an integer, or of a list or a tensor of them.
std::vector<int64_t> integers_of(const IValue& value);

// The call's values, with the named tensors made contiguous.
Stack with_contiguous(const Arguments& call, const ArgumentNames& names);

// A host kernel for an op whose ATen kernel reads or writes these arguments without their strides.
// It runs `kernel`, or else ATen's.
using StackKernel = std::function<Results(const Call&)>;
StackKernel on_contiguous(ArgumentNames names, StackKernel kernel = nullptr);

}  // namespace torch_ampdev::ops

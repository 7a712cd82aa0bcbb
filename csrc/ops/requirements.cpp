#include "ops/requirements.h"

#include <c10/util/strides.h>

namespace torch_ampdev::ops {
namespace {

Requirement all_in_order(Requirements requirements) {
  return [requirements = std::move(requirements)](const Arguments& call) {
    for (const Requirement& requirement : requirements) requirement(call);
  };
}

bool has_symbolic_sizes(const Arguments& call) {
  bool is_symbolic = false;
  for (const IValue& value : call.values) {
    bridge::for_each_tensor(value, [&](const Tensor& tensor) {
      is_symbolic |= tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
    });
  }
  return is_symbolic;
}

bool is_defined(const IValue& value) {
  return value.isTensor() ? value.toTensor().defined() : !value.isNone();
}

// is_contiguous() would pass any stride where the size is 1, and some kernels use those.
bool is_strided(const Arguments& call, std::string_view name) {
  const IValue& value = call.find(name);
  if (!is_defined(value)) return false;
  const Tensor& tensor = value.toTensor();
  return !tensor.strides().equals(c10::contiguous_strides(tensor.sizes()));
}

void check_is_given(const Arguments& call, std::string_view name, const IValue& value) {
  TORCH_CHECK(is_defined(value), call.family(), ": expected a tensor for ", name, ", but got None");
}

// Python's None arrives as an undefined tensor even where the schema does not allow it.
template <typename Check>
Requirement for_each_named(ArgumentNames names, Check check) {
  return [names = std::move(names), check = std::move(check)](const Arguments& call) {
    for (const std::string_view name : names) {
      const auto position = call.op.schema().argumentIndexWithName(name);
      if (!position) continue;
      const IValue& value = call.values[*position];
      if (is_defined(value)) {
        check(call, name, value);
      } else if (call.schema_at(*position).type()->kind() != c10::TypeKind::OptionalType) {
        check_is_given(call, name, value);
      }
    }
  };
}

// Integers among which are the least and the greatest.
std::vector<int64_t> extremes_of(const IValue& value) {
  constexpr int64_t kFew = 1024;
  if (!value.isTensor() || value.toTensor().numel() <= kFew) return integers_of(value);
  const auto [least, greatest] = at::aminmax(value.toTensor());
  return {least.item<int64_t>(), greatest.item<int64_t>()};
}

}  // namespace

void require(bridge::HostKernels& table, const bridge::Names& ops, Requirements requirements) {
  table.check(structure, ops, all_in_order(std::move(requirements)));
}

void require(bridge::DeviceOps& table, const bridge::Names& ops, Requirements requirements) {
  const auto check_first = [check = all_in_order(std::move(requirements))](const Arguments& call) {
    if (!has_symbolic_sizes(call)) check(call);
    return leave_to_aten();
  };
  table.add(structure, ops, check_first,
            {runtime::identity().dense_key, runtime::identity().autograd_key});
}

ShapeOfCall shape_of(std::string_view tensor) {
  return [=](const Arguments& call) { return at::DimVector(call[tensor].toTensor().sizes()); };
}

CountOfCall size_of(std::string_view tensor, int64_t dim) {
  return [=](const Arguments& call) { return call[tensor].toTensor().size(dim); };
}

CountOfCall rank_of(std::string_view tensor) {
  return [=](const Arguments& call) { return call[tensor].toTensor().dim(); };
}

CountOfCall numel_of(std::string_view tensor) {
  return [=](const Arguments& call) { return call[tensor].toTensor().numel(); };
}

CountOfCall value_of(std::string_view integer) {
  return [=](const Arguments& call) { return call[integer].toInt(); };
}

CountOfCall exactly(int64_t count) {
  return [=](const Arguments&) { return count; };
}

Requirement given(ArgumentNames names) {
  return [=](const Arguments& call) {
    for (const std::string_view name : names) check_is_given(call, name, call[name]);
  };
}

Requirement ranked(ArgumentNames names, CountOfCall rank) {
  return for_each_named(names, [=](const Arguments& call, auto name, const IValue& value) {
    const int64_t wanted = rank(call);
    TORCH_CHECK(value.toTensor().dim() == wanted, call.family(), ": expected ", name, " to have ",
                wanted, " dimensions, but got shape ", value.toTensor().sizes());
  });
}

Requirement shaped(ArgumentNames names, ShapeOfCall shape) {
  return for_each_named(names, [=](const Arguments& call, auto name, const IValue& value) {
    const at::DimVector wanted = shape(call);
    const at::IntArrayRef found = value.toTensor().sizes();
    TORCH_CHECK(found.equals(wanted), call.family(), ": expected ", name, " to have shape ",
                at::IntArrayRef(wanted), ", but got ", found);
  });
}

Requirement sized(ArgumentNames names, int64_t dim, CountOfCall size) {
  return for_each_named(names, [=](const Arguments& call, auto name, const IValue& value) {
    const int64_t wanted = size(call);
    TORCH_CHECK(value.toTensor().size(dim) == wanted, call.family(), ": expected ", name,
                " to have size ", wanted, " at dimension ", dim, ", but got shape ",
                value.toTensor().sizes());
  });
}

Requirement counted(ArgumentNames names, CountOfCall count) {
  return for_each_named(names, [=](const Arguments& call, auto name, const IValue& value) {
    const int64_t wanted = count(call);
    const int64_t found = value.isTensor() ? value.toTensor().numel() : value.toListRef().size();
    TORCH_CHECK(found == wanted, call.family(), ": ", name, " should contain ", wanted,
                " elements not ", found);
  });
}

Requirement filled(ArgumentNames names, int64_t dims) {
  return for_each_named(names, [=](const Arguments& call, auto name, const IValue& value) {
    const at::IntArrayRef sizes = value.toTensor().sizes();
    for (int64_t dim = std::max<int64_t>(std::ssize(sizes) - dims, 0); dim < std::ssize(sizes);
         ++dim) {
      TORCH_CHECK(sizes[dim] > 0, call.family(), ": expected ", name,
                  " to have non-zero size at dimension ", dim, ", but got shape ", sizes);
    }
  });
}

Requirement below(ArgumentNames names, CountOfCall limit, int64_t least) {
  return for_each_named(names, [=](const Arguments& call, auto name, const IValue& value) {
    const int64_t end = limit(call);
    for (const int64_t found : extremes_of(value)) {
      TORCH_CHECK(found >= least && found < end, call.family(), ": expected ", name,
                  " to be in the range [", least, ", ", end, "), but found ", found);
    }
  });
}

Requirement at_least(ArgumentNames names, int64_t least) {
  return for_each_named(names, [=](const Arguments& call, auto name, const IValue& value) {
    for (const int64_t found : extremes_of(value)) {
      TORCH_CHECK(found >= least, call.family(), ": expected ", name, " to be at least ", least,
                  ", but found ", found);
    }
  });
}

Requirement when(std::string_view name, int64_t value, Requirements requirements) {
  return [=, check = all_in_order(std::move(requirements))](const Arguments& call) {
    const IValue& found = call[name];
    if ((found.isBool() ? found.toBool() : found.toInt()) == value) check(call);
  };
}

std::vector<int64_t> integers_of(const IValue& value) {
  if (value.isInt()) return {value.toInt()};
  if (!value.isTensor()) return value.toIntVector();
  const Tensor integers = value.toTensor().to(at::kLong).contiguous();
  const int64_t* const first = integers.const_data_ptr<int64_t>();
  return {first, first + integers.numel()};
}

Stack with_contiguous(const Arguments& call, const ArgumentNames& names) {
  Stack stack = call.values.vec();
  for (const std::string_view name : names) {
    if (!is_strided(call, name)) continue;
    stack[call.position_of(name)] = call.tensor(name).clone(at::MemoryFormat::Contiguous);
  }
  return stack;
}

StackKernel on_contiguous(ArgumentNames names, StackKernel kernel) {
  return [=](const Call& call) -> Results {
    const auto needs_copy = [&](std::string_view name) { return is_strided(call, name); };
    if (std::ranges::none_of(names, needs_copy)) return kernel ? kernel(call) : kLeaveToAten;
    const Stack stack = with_contiguous(call, names);
    Call packed = call;
    packed.values = stack;
    Results results = kernel ? kernel(packed) : kLeaveToAten;
    if (!results) results = call.run_cpu_kernel(stack);
    // An `out` gets its copy as a result.
    for (size_t position = 0; position < stack.size(); ++position) {
      if (!call.writes(position) || call.schema_at(position).is_out()) continue;
      call.values[position].toTensor().copy_(stack[position].toTensor());
    }
    return results;
  };
}

}  // namespace torch_ampdev::ops

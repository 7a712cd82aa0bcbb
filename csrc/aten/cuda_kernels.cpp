#include "aten/cuda_kernels.h"

#include <map>

#include "aten/device_ops.h"
#include "aten/fallback.h"
#include "runtime/identity.h"

namespace torch_ampdev::aten {
namespace {

class RunComposite final : public c10::OperatorKernel {
 public:
  explicit RunComposite(c10::DispatchKey key) : key_(key) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet, torch::jit::Stack* stack) {
    op.callBoxedForDispatchKey(key_, *stack);
  }

 private:
  c10::DispatchKey key_;
};

// What the dispatcher would choose for `key` if the op had no kernel there.
torch::CppFunction next_best_kernel(const c10::OperatorHandle& op, c10::DispatchKey key) {
  for (const auto composite :
       {c10::DispatchKey::CompositeExplicitAutogradNonFunctional,
        c10::DispatchKey::CompositeExplicitAutograd, c10::DispatchKey::CompositeImplicitAutograd}) {
    if (op.hasKernelForDispatchKey(composite) && c10::isIncludedInAlias(key, composite)) {
      return torch::CppFunction::makeFromBoxedFunctor(std::make_unique<RunComposite>(composite));
    }
  }
  return make_fallback(key);
}

// One library for each namespace and key.
class Libraries {
 public:
  torch::Library& of(const c10::OperatorName& op, c10::DispatchKey key) {
    const std::string name_space(*op.getNamespace());
    torch::Library*& library = made_[{name_space, key}];
    if (library == nullptr) library = &make_library(name_space.c_str(), key);
    return *library;
  }

 private:
  std::map<std::pair<std::string, c10::DispatchKey>, torch::Library*> made_;
};

void cover(const c10::OperatorName& name, Libraries& libraries) {
  const auto op = c10::Dispatcher::singleton().findSchema(name);
  if (!op) return;
  const runtime::Identity& cuda = runtime::kCudaIdentity;
  for (const auto key : {cuda.dense_key, cuda.sparse_key, cuda.compressed_sparse_key,
                         cuda.quantized_key, cuda.nested_key}) {
    if (!op->hasKernelForDispatchKey(key)) continue;
    libraries.of(name, key).impl(c10::toString(name).c_str(), next_best_kernel(*op, key));
  }
}

}  // namespace

void cover_all_cuda_kernels() {
  Libraries libraries;
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    cover(name, libraries);
  }
}

void cover_cuda_kernels(const std::vector<std::string>& ops) {
  const QuietRegistration quiet;
  Libraries libraries;
  for (const std::string& op : ops) {
    const size_t dot = op.find('.');
    cover({op.substr(0, dot), dot == std::string::npos ? "" : op.substr(dot + 1)}, libraries);
  }
}

}  // namespace torch_ampdev::aten

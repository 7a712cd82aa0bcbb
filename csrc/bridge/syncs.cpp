#include "bridge/syncs.h"

#include <cmath>

#include "runtime/identity.h"
#include "runtime/pinned_memory.h"

namespace torch_ampdev::bridge {
namespace {

template <int kCount>
int times(const Arguments&) {
  return kCount;
}

template <int kCount>
int unless_empty(const Arguments& call) {
  return call.values[0].toTensor().numel() > 0 ? kCount : 0;
}

// The CPU's side of a copy that crosses to or from the device.
at::Tensor host_side(const Arguments& call) {
  const at::Tensor &target = call.values[0].toTensor(), &source = call.values[1].toTensor();
  if (target.is_cpu() == source.is_cpu() || target.numel() == 0) return {};
  return target.is_cpu() ? target : source;
}

int count_blocking_copy(const Arguments& call) {
  return host_side(call).defined() && !call["non_blocking"].toBool();
}

bool is_mask(const at::Tensor& index) {
  return index.dtype() == at::kBool || index.dtype() == at::kByte;
}

int count_indices(const Arguments& call, bool (*is_counted)(const at::Tensor&)) {
  int count = 0;
  for_each_tensor(call["indices"], [&](const at::Tensor& index) { count += is_counted(index); });
  return count;
}

// `x[mask] = number` is a masked_fill. Only for CUDA does torch leave that number on the CPU.
bool fills_by_mask(const Arguments& call) {
  const at::Tensor values = call.tensor("values");
  return values.defined() && values.numel() == 1 && !call["accumulate"].toBool() &&
         (values.is_cpu() || (values.dim() == 0 && !runtime::is_cuda_mode())) &&
         count_indices(call, [](const at::Tensor&) { return true; }) == 1 &&
         count_indices(call, is_mask) == 1;
}

// Arguments that the op first sends to the device. A mask's positions go through pinned memory.
int count_uploads(const Arguments& call) {
  const auto is_on_cpu = [&](const char* name) {
    const at::Tensor tensor = call.tensor(name);
    return int{tensor.defined() && tensor.is_cpu()};
  };
  if (call.family() == "where") {
    return is_on_cpu("condition") + is_on_cpu("self") + is_on_cpu("other");
  }
  if ((call.family() != "index" && call.family() != "_index_put_impl") || fills_by_mask(call)) {
    return 0;
  }
  return is_on_cpu("values") + count_indices(call, [](const at::Tensor& index) {
           return index.is_cpu() && !is_mask(index) && index.numel() > 0;
         });
}

int count_indexing(const Arguments& call) {
  if (fills_by_mask(call)) return 0;
  return count_uploads(call) + count_indices(call, [](const at::Tensor& index) {
           return !index.is_cpu() && is_mask(index);
         });
}

int count_value_on_device(const Arguments& call) {
  return call.find("value").isTensor() && !call.tensor("value").is_cpu();
}

int count_comparison(const Arguments& call) {
  return call.tensor("self").sizes() == call.tensor("other").sizes() ? unless_empty<1>(call) : 0;
}

// The total, and the check that no count is negative.
int count_repeats(const Arguments& call) {
  return call.find("output_size").isNone() ? unless_empty<2>(call) : 0;
}

int count_histogram_range(const Arguments& call) {
  const bool has_range = call["min"].toScalar().toDouble() != call["max"].toScalar().toDouble();
  return has_range ? 0 : unless_empty<2>(call);
}

// A long list is searched by sorting, after `unique` on both sides.
int count_membership(const Arguments& call) {
  const auto size = [&](size_t position) {
    return call.values[position].isTensor() ? call.values[position].toTensor().numel() : 1;
  };
  const auto shortest = static_cast<int64_t>(10 * std::pow(static_cast<double>(size(0)), 0.145));
  if (size(0) == 0 || size(1) < shortest) return 0;
  return call["assume_unique"].toBool() ? 1 : 3;
}

// The functional form checks that no deviation is negative, and then so does the `out` form.
int count_deviation_checks(const Arguments& call) {
  if (!call.find("std").isTensor() || call.tensor("std").numel() == 0) return 0;
  return call.destination().defined() ? 1 : 2;
}

const struct {
  Selector selector;
  int (*count)(const Arguments&);
} kSyncs[] = {
    {{{"copy"}}, count_blocking_copy},
    {{{"_local_scalar_dense", "nonzero", "masked_select", "_to_sparse"}}, times<1>},
    {{{"index", "_index_put_impl"}}, count_indexing},
    {{{"where"}}, count_uploads},
    {{{"masked_fill", "index_fill"}}, count_value_on_device},
    {{{"equal"}}, count_comparison},
    {{{"_unique", "_unique2", "unique_consecutive"}}, unless_empty<1>},
    {{{"bincount"}}, unless_empty<2>},
    {{{"repeat_interleave"}}, count_repeats},
    {{{"histc"}}, count_histogram_range},
    {{{"isin"}}, count_membership},
    {{{"normal"}}, count_deviation_checks},
    {{{"_linalg_eigh", "linalg_eig", "_linalg_eigvals"}}, unless_empty<1>},
    {{{"_linalg_svd"}}, unless_empty<2>},
    {{{"linalg_matrix_exp"}}, unless_empty<6>},
    // The lengths, and each target's offset, go to the device.
    {{{"_ctc_loss", "_ctc_loss_backward"}}, times<3>},
};

const Selector kWaitsInThrust{{"unique_dim", "unique_dim_consecutive", "_coalesce"}};

}  // namespace

bool may_wait(std::string_view family) {
  return kWaitsInThrust.matches(family) ||
         std::ranges::any_of(kSyncs, [&](const auto& row) { return row.selector.matches(family); });
}

bool makes_host_wait(const Arguments& call) {
  return count_syncs(call) > 0 || kWaitsInThrust.matches(call.family());
}

int count_syncs(const Arguments& call) {
  const std::string_view family = call.family();
  for (const auto& [selector, count] : kSyncs) {
    if (selector.matches(family)) return count(call);
  }
  return 0;
}

bool copies_pageable_memory(const Arguments& call) {
  if (call.family() != "copy") return count_uploads(call) > 0;
  const at::Tensor host = host_side(call);
  return host.defined() && !(host.has_storage() && runtime::is_pinned(host.storage().data()));
}

std::vector<Selector> sync_selectors() {
  std::vector<Selector> all = {kWaitsInThrust};
  for (const auto& row : kSyncs) all.push_back(row.selector);
  return all;
}

}  // namespace torch_ampdev::bridge

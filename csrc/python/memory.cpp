// The ledger's limits, pools and figures.
#include <ATen/CachedTensorUtils.h>
#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/AllocatorConfig.h>
#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "ampdrv/host_memory.h"
#include "ampdrv/ledger/devices.h"
#include "ampdrv/pool.h"
#include "compat/allocator.h"
#include "python/bindings.h"
#include "runtime/allocator.h"
#include "runtime/allocator_settings.h"
#include "runtime/charges.h"
#include "runtime/devices.h"
#include "runtime/guard.h"
#include "runtime/identity.h"
#include "runtime/out_of_memory.h"
#include "runtime/workspace.h"

namespace torch_ampdev::python {
namespace {

namespace ledger = ampdrv::ledger;
using namespace pybind11::literals;

// Python must not run while it lives, since its collector frees tensors.
ledger::Locked ledger_of(c10::DeviceIndex index) {
  runtime::read_allocator_settings();
  return ledger::Locked(runtime::resolve_device(index).index());
}

pybind11::dict to_dict(const c10::CachingAllocator::Stat& stat) {
  return pybind11::dict("current"_a = stat.current, "peak"_a = stat.peak,
                        "allocated"_a = stat.allocated, "freed"_a = stat.freed);
}

pybind11::dict to_dict(const ledger::Counter& counter) {
  return to_dict(c10::CachingAllocator::Stat{counter.current(), counter.peak(), counter.added(),
                                             counter.removed()});
}

pybind11::dict to_dict(const c10::CachingAllocator::DurationStat& time) {
  return pybind11::dict("total"_a = time.total, "max"_a = time.max, "min"_a = time.min,
                        "count"_a = time.count, "avg"_a = time.count ? time.total / time.count : 0);
}

// What torch.cuda's statistics have, in this release, besides torch.accelerator's.
pybind11::dict cuda_only_memory_stats(c10::DeviceIndex index) {
  const auto reserved =
      ledger::Locked(runtime::resolve_device(index).index())->reserved_by_private_pools();
  pybind11::dict stats, pools;
  for (const auto& [id, counters] : reserved) {
    pools[pybind11::cast(id)] = pybind11::dict("all"_a = to_dict(counters[ledger::kAll]),
                                               "small_pool"_a = to_dict(counters[ledger::kSmall]),
                                               "large_pool"_a = to_dict(counters[ledger::kLarge]));
  }
  if (compat::kReportsPrivatePools) stats["reserved_bytes_by_private_pools"] = pools;
  if (compat::kReportsRejections) stats["num_oom_rejections"] = 0;
  return stats;
}

at::HostAllocator& pinned_cache() { return *at::getHostAllocator(runtime::identity().device_type); }

pybind11::dict pinned_memory_stats() {
  const at::HostStats stats = pinned_cache().get_stats();
  return pybind11::dict("num_host_alloc"_a = stats.num_host_alloc,
                        "num_host_free"_a = stats.num_host_free,
                        "allocations"_a = to_dict(stats.allocations),
                        "allocated_bytes"_a = to_dict(stats.allocated_bytes),
                        "active_requests"_a = to_dict(stats.active_requests),
                        "active_bytes"_a = to_dict(stats.active_bytes),
                        "host_alloc_time"_a = to_dict(stats.host_alloc_time),
                        "host_free_time"_a = to_dict(stats.host_free_time));
}

pybind11::tuple allocator_options() {
  const ledger::Options options = ledger_of(0)->options();
  return pybind11::make_tuple(c10::CachingAllocator::getAllocatorSettings(),
                              options.expands_segments,
                              static_cast<int64_t>(options.max_split_size),
                              options.collection_threshold, options.divisions);
}

void allow_overdraft(bool is_allowed) {
  TORCH_CHECK(runtime::is_cuda_mode(), "Only in CUDA mode has the device a card's limit.");
  for (c10::DeviceIndex index = 0; index < runtime::device_count(); ++index) {
    ledger::Locked(index)->set_limit(is_allowed ? ledger::Limit::overdraft
                                                : ledger::Limit::segments);
  }
}

void take_pool(c10::DeviceIndex index, ledger::PoolId id, bool serves_others, bool may_split) {
  const ledger::Locked books = ledger_of(index);
  ledger::Pool& pool = books->use_pool(id);
  pool.serves_others = serves_others;
  pool.may_split = may_split;
}

void open_route(c10::DeviceIndex index, ledger::PoolId id, bool for_this_thread,
                bool for_this_stream) {
  index = runtime::resolve_device(index).index();
  ledger::Route route{id, std::nullopt, std::nullopt};
  if (for_this_thread) route.thread = std::this_thread::get_id();
  if (for_this_stream) route.stream = runtime::ledger_stream(runtime::current_stream_id(index));
  ledger_of(index)->open_route(route);
}

}  // namespace

void bind_memory(pybind11::module_& module) {
  using c10::DeviceIndex;
  using ledger::PoolId;
  const auto def = [&](const char* name, auto function) {
    module.def(name, torch::wrap_pybind_function(std::move(function)));
  };
  module.def("host_memory", [](const std::string& root) {
    const ampdrv::HostMemory memory(root);
    return std::pair(memory.total(), memory.available());
  });
  module.def("host_pool_bytes", &ampdrv::pool::host_bytes);
  module.def("memory_capacity", [] {
    const auto [total, context] = ledger::capacity();
    return std::pair(total, context);
  });
  def("memory_fraction", [](DeviceIndex index) { return ledger_of(index)->fraction(); });
  def("set_memory_fraction",
      [](DeviceIndex index, double fraction) { ledger_of(index)->set_fraction(fraction); });
  def("allow_overdraft", allow_overdraft);
  def("allocator_options", allocator_options);
  def("cuda_only_memory_stats", cuda_only_memory_stats);
  def("ledger_address", [](pybind11::handle storage) {
    TORCH_CHECK_TYPE(torch::isStorage(storage.ptr()), "Expected a storage");
    return runtime::ledger_address(torch::createStorage(storage.ptr()));
  });
  module.def("ledger_address_of_data", [](uintptr_t data) {
    return ampdrv::pool::ledger_address(reinterpret_cast<void*>(data));
  });
  module.def("add_out_of_memory_observer", &runtime::add_out_of_memory_observer);
  module.def("clear_blas_workspaces", &runtime::clear_blas_workspaces);

  def("take_pool", take_pool);
  def("release_pool", [](DeviceIndex index, PoolId id) { ledger_of(index)->release_pool(id); });
  def("empty_pool", [](PoolId id) { runtime::device_allocator()->emptyCache(id); });
  def("pool_users", [](DeviceIndex index, PoolId id) { return ledger_of(index)->pool_users(id); });
  def("open_route", open_route);
  def("close_route", [](DeviceIndex index, PoolId id) { ledger_of(index)->close_route(id); });

  module.def("pinned_memory_stats", &pinned_memory_stats);
  module.def("empty_pinned_cache", [] { pinned_cache().empty_cache(); });
  module.def("reset_pinned_peaks", [] { pinned_cache().reset_peak_stats(); });
  module.def("reset_pinned_totals", [] { pinned_cache().reset_accumulated_stats(); });

  def("set_cached_tensors_enabled", at::caching::set_cached_tensors_enabled);
  def("add_cached_tensor", at::caching::add_cached_tensor);
  def("remove_cached_tensor", at::caching::remove_cached_tensor);
  def("is_cached_tensor", at::caching::is_cached_tensor);
}

}  // namespace torch_ampdev::python

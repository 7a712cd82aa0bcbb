#include "runtime/allocator.h"

#include <c10/core/CPUAllocator.h>

#include <cstring>
#include <utility>

#include "ampdrv/graph_memory.h"
#include "ampdrv/ledger/devices.h"
#include "ampdrv/pool.h"
#include "runtime/allocator_settings.h"
#include "runtime/block_listener.h"
#include "runtime/capture.h"
#include "runtime/charges.h"
#include "runtime/devices.h"
#include "runtime/identity.h"
#include "runtime/out_of_memory.h"
#include "runtime/recent_writes.h"
#include "runtime/sharing.h"
#include "runtime/streams.h"
#include "runtime/unbacked.h"

namespace torch_ampdev::runtime {
namespace {

namespace ledger = ampdrv::ledger;
namespace pool = ampdrv::pool;

constexpr c10::DeviceIndex kOutsideAnOp = -1;
thread_local c10::DeviceIndex scratch_device = kOutsideAnOp;
thread_local bool is_uncharged = false;
c10::Allocator* stock_cpu_allocator = nullptr;
bool zeroes_small_blocks = false;

// oneDNN frees whatever the CPU's allocator gave it through one raw deleter, so this takes both
// the pool's pointers and the stock allocator's.
[[gnu::flatten]] void release(void* data) {
  if (data == nullptr) return;
  if (BlockListener* listener = block_listener) listener->on_release(data);
  recent_writes.forget(data);
  const bool is_traced = traces_frees() && pool::ledger_address(data);
  const auto receipt = pool::release(data, is_traced ? gather_frames() : nullptr);
  if (receipt.is_foreign) return stock_cpu_allocator->raw_deallocate(data);
  if (receipt.bytes != 0) report_release(data, receipt);
}

// Data and context are equal, which c10::Allocator::raw_allocate asserts.
c10::DataPtr allocate_scratch(c10::Device device, size_t bytes,
                              void* (*acquire)(size_t) = &pool::acquire) {
  void* data = acquire(bytes);
  if (data == nullptr) {
    refuse_if_hopeless(device, bytes);
    throw_host_out_of_memory(device, bytes);
  }
  return {data, data, &release, c10::kCPU};
}

// A capture computes nothing, so it must not write over what another graph keeps there.
[[gnu::noinline]] void move_to_graph_pages(c10::DataPtr& data, size_t bytes, bool has_values) {
  void* const moved = pool::move_to_segment(data.get(), bytes);
  if (moved == nullptr) return;
  if (has_values && !is_current_stream_capturing()) std::memcpy(moved, data.get(), bytes);
  data = {moved, moved, &release, data.device()};
}

// False if the memory is not the pool's. In a graph's pool, the block moves, and with it the values
// of the `storage` that it belongs to.
[[gnu::flatten]] bool charge_block(c10::DataPtr& block, c10::Device device, size_t bytes,
                                   const c10::StorageImpl* storage = nullptr) {
  void* data = block.get();
  if (is_uncharged || bytes == 0) return pool::is_live(data);
  const Charge charge(device, bytes);
  const auto receipt = pool::charge(data, device.index(), charge.request());
  if (receipt.is_for_graphs) {
    move_to_graph_pages(block, storage ? storage->nbytes() : bytes, storage != nullptr);
    data = block.get();
  }
  charge.settle(data, receipt);
  if (BlockListener* listener = block_listener; listener && receipt.bytes != 0) {
    listener->on_charge(data, device, receipt.address);
  }
  return !receipt.is_foreign;
}

c10::DataPtr allocate_charged(c10::Device device, size_t bytes, void* (*acquire)(size_t)) {
  mark_in_use();
  if (bytes == 0) return {nullptr, nullptr, &release, device};
  // The pool would cache pages that no tensor can have.
  if (bytes > 64 * ledger::kMiB && !is_uncharged) refuse_if_hopeless(device, bytes);
  c10::DataPtr data = allocate_scratch(device, bytes, acquire);
  charge_block(data, device, bytes);
  if (zeroes_small_blocks && bytes < kUnbackedBytes) std::memset(data.get(), 0, bytes);
  data.unsafe_set_device(device);
  return data;
}

c10::CachingAllocator::Stat to_stat(const ledger::Counter& counter) {
  return {counter.current(), counter.peak(), counter.added(), counter.removed()};
}

c10::CachingAllocator::StatArray to_stats(const ledger::Counters& counters) {
  return {to_stat(counters[ledger::kAll]), to_stat(counters[ledger::kSmall]),
          to_stat(counters[ledger::kLarge])};
}

class DeviceAllocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) override { return allocate_on(current_device(), bytes); }
  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t id) override {
    const ledger::Frames frames = gather_frames_of_free();
    for (int index = 0; index < device_count(); ++index) {
      const ledger::Locked books(index);
      id == c10::MempoolId_t() ? books->empty_cache(frames) : books->empty_pool(id, frames);
    }
    pool::empty_cache();
    // cudaFree waits for the device.
    for (int index = 0; index < device_count(); ++index) note_finished(resolve_device(index));
  }
  void recordStream(const c10::DataPtr& data, c10::Stream stream) override {
    if (BlockListener* listener = block_listener)
      listener->on_record_stream(data.get(), data.device(), stream);
    pool::record_stream(data.get(),
                        stream.device() == data.device() ? ledger_stream(stream.id()) : -1);
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    const ledger::Locked books(resolve_device(index).index());
    const ledger::Usage& usage = books->usage();
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocation = to_stats(usage.allocations);
    stats.allocated_bytes = to_stats(usage.allocated_bytes);
    stats.active = to_stats(usage.active);
    stats.active_bytes = to_stats(usage.active_bytes);
    stats.requested_bytes = to_stats(usage.requested_bytes);
    stats.segment = to_stats(usage.segments);
    stats.reserved_bytes = to_stats(usage.reserved_bytes);
    stats.inactive_split = to_stats(usage.inactive_split);
    stats.inactive_split_bytes = to_stats(usage.inactive_split_bytes);
    stats.oversize_allocations = to_stat(usage.oversize_allocations);
    stats.oversize_segments = to_stat(usage.oversize_segments);
    stats.num_alloc_retries = usage.calls.retries;
    stats.num_ooms = usage.calls.failures;
    stats.num_sync_all_streams = usage.calls.syncs;
    stats.num_device_alloc = usage.calls.device_allocations;
    stats.num_device_free = usage.calls.device_frees;
    stats.max_split_size = static_cast<int64_t>(first_max_split_size());
    return stats;
  }
  void resetAccumulatedStats(c10::DeviceIndex index) override {
    ledger::Locked(resolve_device(index).index())->reset_totals();
  }
  void resetPeakStats(c10::DeviceIndex index) override {
    ledger::Locked(resolve_device(index).index())->reset_peaks();
  }

  // Free and total bytes.
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
    const ledger::Locked books(resolve_device(index).index());
    const size_t total = ledger::capacity().total;
    if (is_cuda_mode()) return {books->free_bytes(), total};
    const size_t allocated = books->usage().allocated_bytes[ledger::kAll].current();
    return {total - std::min(total, allocated), total};
  }
};

class UnbackedAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    return allocate_charged(current_device(), bytes, &pool::acquire_unbacked);
  }
  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }
};

// Outside an op it only passes calls on, so CPU tensors never see the pool, but by shapes only.
class CpuAllocatorHook final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    if (void* data = is_left_unbacked(bytes) ? pool::acquire_unbacked(bytes) : nullptr) {
      return {data, data, &release, c10::kCPU};
    }
    if (scratch_device == kOutsideAnOp || bytes == 0) return stock_cpu_allocator->allocate(bytes);
    return allocate_scratch({identity().device_type, scratch_device}, bytes);
  }
  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }
};

}  // namespace

c10::DeviceAllocator* device_allocator() {
  static auto* const allocator = new DeviceAllocator;
  return allocator;
}

c10::Allocator* unbacked_allocator() {
  static auto* const allocator = new UnbackedAllocator;
  return allocator;
}

c10::DataPtr allocate_on(c10::Device device, size_t bytes) {
  return allocate_charged(device, bytes, &pool::acquire);
}

void resize_storage(const c10::Storage& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  c10::DataPtr data = allocate_on(storage.device(), bytes);
  const size_t kept = std::min(bytes, storage.nbytes());
  if (kept > 0 && storage.data() != nullptr) std::memcpy(data.get(), storage.data(), kept);
  storage.set_data_ptr(std::move(data));
  storage.set_nbytes(bytes);
}

std::shared_ptr<void> hold_memory(const c10::Storage& storage) {
  void* const data = const_cast<void*>(storage.data());
  return pool::hold(data) ? std::shared_ptr<void>(data, &pool::let_go)
                          : hold_shared_memory(storage);
}

c10::DataPtr move_to_device(const c10::Storage& host, c10::Device device, bool may_take) {
  c10::DataPtr& held = host.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks();
  if (may_take && held.get_deleter() == &release &&
      charge_block(held, device, host.nbytes(), host.unsafeGetStorageImpl())) {
    c10::DataPtr data = host.set_data_ptr(c10::DataPtr(held.get(), c10::kCPU));
    data.unsafe_set_device(device);
    return data;
  }
  c10::DataPtr data = allocate_on(device, host.nbytes());
  if (data && held) std::memcpy(data.get(), held.get(), host.nbytes());
  return data;
}

void charge_now(const c10::Storage& storage, size_t bytes) {
  if (!is_ours(storage.device())) return;
  c10::StorageImpl& impl = *storage.unsafeGetStorageImpl();
  charge_block(impl._mutable_data_ptr_no_checks(), storage.device(), bytes, &impl);
}

UnchargedMemory::UnchargedMemory() : previous_(std::exchange(is_uncharged, true)) {}

UnchargedMemory::~UnchargedMemory() { is_uncharged = previous_; }

bool UnchargedMemory::is_on() { return is_uncharged; }

std::optional<uint64_t> ledger_address(const c10::Storage& storage) {
  return pool::ledger_address(storage.data());
}

PooledHostMemory::PooledHostMemory(c10::Device device)
    : previous_(std::exchange(scratch_device, device.index())) {}

PooledHostMemory::~PooledHostMemory() { scratch_device = previous_; }

void register_allocators() {
  pool::empty_cache();  // Makes the pool and its fork handlers now, before any thread can race.
  follow_allocator_settings();
  if (ampdrv::settings().is_shapes_only) {
    pool::set_unbacked_size(kUnbackedBytes);
    zeroes_small_blocks = true;  // A skipped kernel would leave them as they were.
  }
  constexpr uint8_t kPriority = 1;
  stock_cpu_allocator = c10::GetCPUAllocator();
  c10::SetCPUAllocator(new CpuAllocatorHook, kPriority);
  c10::SetAllocator(identity().device_type, device_allocator(), kPriority);
}

}  // namespace torch_ampdev::runtime

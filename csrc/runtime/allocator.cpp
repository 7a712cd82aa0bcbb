#include "runtime/allocator.h"

#include <c10/core/CPUAllocator.h>

#include <cstring>
#include <utility>

#include "ampdrv/host_memory.h"
#include "ampdrv/pool.h"
#include "ampdrv/settings.h"
#include "runtime/devices.h"
#include "runtime/identity.h"
#include "runtime/sharing.h"

namespace torch_ampdev::runtime {
namespace {

namespace pool = ampdrv::pool;

constexpr c10::DeviceIndex kOutsideAnOp = -1;
thread_local c10::DeviceIndex scratch_device = kOutsideAnOp;
c10::Allocator* stock_cpu_allocator = nullptr;

void report_to_profiler(void* data, const pool::Change& change) {
  const c10::Device device(identity().device_type, static_cast<c10::DeviceIndex>(change.device));
  c10::reportMemoryUsageToProfiler(data, change.bytes, change.allocated_bytes,
                                   change.reserved_bytes, device);
}

// oneDNN frees whatever the CPU's allocator gave it through one raw deleter, so this takes both
// the pool's pointers and the stock allocator's.
void release(void* data) {
  if (data == nullptr) return;
  const pool::Outcome released = pool::release(data);
  if (released.change) report_to_profiler(data, *released.change);
  if (!released.was_ours) stock_cpu_allocator->raw_deallocate(data);
}

enum class Shortage { device, host };

[[noreturn]] void throw_out_of_memory(c10::Device device, size_t bytes, Shortage shortage) {
  using c10::CachingAllocator::format_size;
  pool::count_failure(device.index());
  const pool::Usage usage = pool::usage(device.index());
  const size_t allocated = usage.allocated_bytes[pool::kAll].current;
  c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(bytes), allocated,
                                   usage.reserved_bytes[pool::kAll].current, device);
  const std::string advice = shortage == Shortage::device
                                 ? "Free some tensors, use a smaller batch, or raise AMPDEV_MEMORY."
                                 : "The device lives in the host's memory, of which " +
                                       format_size(ampdrv::host_memory_available()) +
                                       " is free. Free some tensors, or use a smaller batch.";
  const std::string amount = bytes >> 60 ? "more than 1EB memory" : format_size(bytes);
  C10_THROW_ERROR(OutOfMemoryError,
                  c10::str(c10::DeviceTypeName(device.type(), /*lower_case=*/!is_cuda_mode()),
                           " out of memory. Tried to allocate ", amount, ". ", device,
                           " has a total capacity of ", format_size(pool::limit(device.index())),
                           ", of which ", format_size(allocated), " is allocated. ", advice));
}

// Data and context are equal, which c10::Allocator::raw_allocate asserts.
c10::DataPtr allocate_scratch(c10::Device device, size_t bytes) {
  void* data = pool::acquire(bytes);
  if (data == nullptr) throw_out_of_memory(device, bytes, Shortage::host);
  return {data, data, &release, c10::kCPU};
}

// False if the memory is not the pool's scratch.
bool charge(void* data, c10::Device device, size_t bytes) {
  const auto [was_scratch, change] = pool::charge(data, device.index());
  if (!was_scratch) return false;
  if (!change) throw_out_of_memory(device, bytes, Shortage::device);
  report_to_profiler(data, *change);
  return true;
}

c10::CachingAllocator::StatArray to_stats(const pool::Counters& counters) {
  c10::CachingAllocator::StatArray stats;
  for (size_t i = 0; i < stats.size(); ++i) {
    stats[i] = {counters[i].current, counters[i].peak, counters[i].added, counters[i].removed};
  }
  return stats;
}

class DeviceAllocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) override { return allocate_on(current_device(), bytes); }
  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override { pool::empty_cache(); }
  void recordStream(const c10::DataPtr&, c10::Stream) override {}

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    const pool::Usage usage = pool::usage(resolve_device(index).index());
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.active = stats.allocation = to_stats(usage.allocations);
    stats.active_bytes = stats.allocated_bytes = to_stats(usage.allocated_bytes);
    stats.requested_bytes = to_stats(usage.requested_bytes);
    stats.segment = to_stats(usage.segments);
    stats.reserved_bytes = to_stats(usage.reserved_bytes);
    stats.num_device_alloc = usage.segments[pool::kAll].added;
    stats.num_device_free = usage.segments[pool::kAll].removed;
    stats.num_ooms = usage.failures;
    stats.max_split_size = -1;
    return stats;
  }
  void resetAccumulatedStats(c10::DeviceIndex index) override {
    pool::reset_totals(resolve_device(index).index());
  }
  void resetPeakStats(c10::DeviceIndex index) override {
    pool::reset_peaks(resolve_device(index).index());
  }

  // Free and total bytes.
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
    const size_t total = ampdrv::settings().device_memory;
    const size_t allocated =
        pool::usage(resolve_device(index).index()).allocated_bytes[pool::kAll].current;
    return {total - std::min(total, allocated), total};
  }
};

// Outside an op it only passes calls on, so CPU tensors never see the pool.
class CpuAllocatorHook final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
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

c10::DataPtr allocate_on(c10::Device device, size_t bytes) {
  mark_in_use();
  if (bytes == 0) return {nullptr, nullptr, &release, device};
  if (bytes > ampdrv::settings().device_memory)
    throw_out_of_memory(device, bytes, Shortage::device);
  c10::DataPtr data = allocate_scratch(device, bytes);
  charge(data.get(), device, bytes);
  data.unsafe_set_device(device);
  return data;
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
  const c10::DataPtr& held = host.data_ptr();
  if (may_take && held.get_deleter() == &release && charge(held.get(), device, host.nbytes())) {
    c10::DataPtr data = host.set_data_ptr(c10::DataPtr(held.get(), c10::kCPU));
    data.unsafe_set_device(device);
    return data;
  }
  c10::DataPtr data = allocate_on(device, host.nbytes());
  if (data && held) std::memcpy(data.get(), held.get(), host.nbytes());
  return data;
}

PooledHostMemory::PooledHostMemory(c10::Device device)
    : previous_(std::exchange(scratch_device, device.index())) {}

PooledHostMemory::~PooledHostMemory() { scratch_device = previous_; }

void register_allocators() {
  pool::empty_cache();  // Makes the pool and its fork handlers now, before any thread can race.
  constexpr uint8_t kPriority = 1;
  stock_cpu_allocator = c10::GetCPUAllocator();
  c10::SetCPUAllocator(new CpuAllocatorHook, kPriority);
  c10::SetAllocator(identity().device_type, device_allocator(), kPriority);
}

}  // namespace torch_ampdev::runtime

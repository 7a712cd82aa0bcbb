#include "runtime/pinned_memory.h"

#include <ATen/Context.h>
#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <chrono>
#include <map>

#include "ampdrv/fork_safe_mutex.h"
#include "ampdrv/pages.h"
#include "runtime/block_listener.h"
#include "runtime/devices.h"
#include "runtime/identity.h"
#include "runtime/pinned_usage.h"
#include "runtime/unbacked.h"

namespace torch_ampdev::runtime {
namespace {

class PinnedAllocator final : public at::HostAllocator {
 public:
  static PinnedAllocator& instance() {
    static auto* const allocator = new PinnedAllocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    mark_in_use();
    const auto start = std::chrono::steady_clock::now();
    void* data = is_left_unbacked(bytes) ? ampdrv::map_unbacked(bytes) : c10::alloc_cpu(bytes);
    TORCH_CHECK_WITH(OutOfMemoryError, data || bytes == 0, "Cannot pin ", bytes, " bytes.");
    if (data != nullptr) {
      const std::lock_guard lock(mutex_);
      sizes_[address_of(data)] = bytes;
      const auto time = std::chrono::steady_clock::now() - start;
      usage_.take(bytes, std::chrono::duration_cast<std::chrono::microseconds>(time).count());
    }
    return {data, data, &release, c10::kCPU};
  }
  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

  const void* block_of(const void* data) {
    const std::lock_guard lock(mutex_);
    return reinterpret_cast<const void*>(find_block(address_of(data), 1));
  }

  bool pin(uintptr_t address, size_t bytes) {
    const std::lock_guard lock(mutex_);
    return !find_block(address, bytes) && registered_.emplace(address, bytes).second;
  }
  bool unpin(uintptr_t address) {
    const std::lock_guard lock(mutex_);
    return registered_.erase(address) > 0;
  }

  bool record_event(void* data, void*, c10::Stream) override { return block_of(data); }
  void empty_cache() override {
    const std::lock_guard lock(mutex_);
    usage_.empty_cache();
  }

  at::HostStats get_stats() override {
    const std::lock_guard lock(mutex_);
    return usage_.stats();
  }
  void reset_accumulated_stats() override {
    const std::lock_guard lock(mutex_);
    usage_.reset_totals();
  }
  void reset_peak_stats() override {
    const std::lock_guard lock(mutex_);
    usage_.reset_peaks();
  }

 private:
  using Ranges = std::map<uintptr_t, size_t>;  // Sizes by address.

  // The start of one that has any of these bytes, or 0.
  uintptr_t find_block(uintptr_t address, size_t bytes) const {
    for (const Ranges* ranges : {&sizes_, &registered_}) {
      auto last = ranges->lower_bound(address + bytes);
      if (last == ranges->begin()) continue;
      --last;
      if (address < last->first + last->second) return last->first;
    }
    return 0;
  }

  static uintptr_t address_of(const void* data) { return reinterpret_cast<uintptr_t>(data); }

  static void release(void* data) {
    if (data == nullptr) return;
    if (BlockListener* listener = block_listener) listener->on_release(data);
    const size_t bytes = instance().forget(data);
    is_left_unbacked(bytes) ? ampdrv::unmap_unbacked(data, bytes) : c10::free_cpu(data);
  }

  size_t forget(const void* data) {
    const std::lock_guard lock(mutex_);
    const size_t bytes = sizes_.extract(address_of(data)).mapped();
    usage_.give_back(bytes);
    return bytes;
  }

  std::mutex& mutex_ = ampdrv::fork_safe_mutex<PinnedAllocator>();
  Ranges sizes_;
  Ranges registered_;  // Memory that the program owns.
  PinnedUsage usage_;
};

}  // namespace

c10::Allocator* pinned_allocator() { return &PinnedAllocator::instance(); }

const void* pinned_block_of(const void* data) { return PinnedAllocator::instance().block_of(data); }

bool pin(uintptr_t address, size_t bytes) {
  at::globalContext().lazyInitDevice(identity().device_type);  // Until then, ATen does not ask.
  return PinnedAllocator::instance().pin(address, bytes);
}

bool unpin(uintptr_t address) {
  if (!PinnedAllocator::instance().unpin(address)) return false;
  if (BlockListener* listener = block_listener) {
    listener->on_release(reinterpret_cast<const void*>(address));
  }
  return true;
}

void register_pinned_allocator() {
  at::setHostAllocator(identity().device_type, &PinnedAllocator::instance(), /*priority=*/1);
}

}  // namespace torch_ampdev::runtime

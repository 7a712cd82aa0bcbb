// What a program with one stream has written since its host last waited. The race checker does not
// watch such a program, and starts from these when a second stream appears.
#pragma once

#include <ATen/core/TensorBase.h>
#include <ATen/core/operator_name.h>

#include <array>
#include <atomic>
#include <vector>

namespace torch_ampdev::runtime {

// Every op pays for it, so it is a small table with no lock. A write may push another one out.
class RecentWrites {
 public:
  struct Write {
    const void* block;
    c10::DeviceIndex device;
    int64_t begin;
    int64_t end;
    const c10::OperatorName* op;
  };

  bool is_on() const { return is_on_.load(kRelaxed); }
  void start() {
    forget_all();
    is_on_ = true;
  }
  std::vector<Write> stop() {
    std::vector<Write> writes;
    if (!is_on_.exchange(false)) return writes;
    for (const Slot& slot : slots_) {
      if (!slot.block || slot.era != era_) continue;
      writes.push_back({slot.block, slot.device, slot.begin, slot.end, slot.op});
    }
    return writes;
  }

  // The op's name must live for ever.
  void add(const at::TensorBase& tensor, const c10::OperatorName& op) {
    const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    if (!is_on() || impl.is_cpu() || !impl.key_set().has(c10::DispatchKey::Dense) ||
        !impl.has_storage() || !impl.is_non_overlapping_and_dense()) {
      return;
    }
    const void* const block = impl.storage().data();
    const auto item = static_cast<int64_t>(impl.itemsize());
    Slot& slot = slot_of(block);
    slot.block.store(block, kRelaxed);
    slot.device.store(impl.device().index(), kRelaxed);
    slot.begin.store(impl.storage_offset() * item, kRelaxed);
    slot.end.store((impl.storage_offset() + impl.numel()) * item, kRelaxed);
    slot.op.store(&op, kRelaxed);
    slot.era.store(era_.load(kRelaxed), kRelaxed);
  }
  void forget(const void* block) {
    auto& kept = slot_of(block).block;
    if (kept.load(kRelaxed) == block) kept.store(nullptr, kRelaxed);
  }
  // For whatever may order the writes before other work.
  void forget_all() { era_.store(era_.load(kRelaxed) + 1, kRelaxed); }

 private:
  static constexpr auto kRelaxed = std::memory_order_relaxed;
  static constexpr int kSlotBits = 10;

  struct Slot {
    std::atomic<const void*> block;
    std::atomic<c10::DeviceIndex> device;
    std::atomic<int64_t> begin, end;
    std::atomic<const c10::OperatorName*> op;
    std::atomic<uint64_t> era;
  };

  Slot& slot_of(const void* block) {
    return slots_[reinterpret_cast<uint64_t>(block) * 0x9e37'79b9'7f4a'7c15 >> (64 - kSlotBits)];
  }

  std::atomic<bool> is_on_;
  std::atomic<uint64_t> era_;
  std::array<Slot, 1 << kSlotBits> slots_;
};

inline constinit RecentWrites recent_writes;

}  // namespace torch_ampdev::runtime

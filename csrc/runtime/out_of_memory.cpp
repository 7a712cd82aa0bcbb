#include "runtime/out_of_memory.h"

#include <c10/core/Allocator.h>

#include "ampdrv/host_memory.h"
#include "ampdrv/ledger/devices.h"
#include "runtime/identity.h"

namespace torch_ampdev::runtime {
namespace {

using c10::CachingAllocator::format_size;

// Under the ledgers' lock. They are never freed, as they may hold Python's objects.
std::vector<const OutOfMemoryObserver*>& out_of_memory_observers() {
  static auto* const observers = new std::vector<const OutOfMemoryObserver*>;
  return *observers;
}

struct Shortage {
  ampdrv::ledger::Capacity capacity = ampdrv::ledger::capacity();
  size_t segment, allocated, reserved, cached_in_private_pools, free, allowed;
  std::vector<const OutOfMemoryObserver*> observers;

  Shortage(c10::Device device, size_t bytes) {
    const ampdrv::ledger::Locked books(device.index());
    segment = books->options().segment_size(books->options().block_size(bytes));
    allocated = books->usage().allocated_bytes[ampdrv::ledger::kAll].current();
    reserved = books->usage().reserved_bytes[ampdrv::ledger::kAll].current();
    cached_in_private_pools = books->cached_in_private_pools();
    free = books->free_bytes();
    allowed = books->allowed_bytes();
    observers = out_of_memory_observers();
  }
};

// torch's words, which programs and people search for.
std::string cuda_message(c10::Device device, const Shortage& shortage) {
  const auto [total, context] = shortage.capacity;
  const size_t in_pools = shortage.cached_in_private_pools;
  return c10::str(
      "CUDA out of memory. Tried to allocate ", format_size(shortage.segment), ". GPU ",
      +device.index(), " has a total capacity of ", format_size(total), " of which ",
      format_size(shortage.free), " is free. Including non-PyTorch memory, this process has ",
      format_size(context + shortage.reserved), " memory in use. ",
      shortage.allowed < total ? format_size(shortage.allowed) + " allowed; " : "",
      "Of the allocated memory ", format_size(shortage.allocated + in_pools),
      " is allocated by PyTorch, ",
      in_pools > 0
          ? "with " + format_size(in_pools) + " allocated in private pools (e.g., CUDA Graphs), "
          : "",
      "and ", format_size(shortage.reserved - shortage.allocated - in_pools),
      " is reserved by PyTorch but unallocated. If reserved but unallocated memory is large try "
      "setting PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation.  See "
      "documentation for Memory Management  (https://docs.pytorch.org/docs/stable/notes/cuda.html"
      "#optimizing-memory-usage-with-pytorch-cuda-alloc-conf)");
}

std::string own_message(c10::Device device, size_t bytes, const Shortage& shortage) {
  return c10::str(
      c10::DeviceTypeName(device.type(), /*lower_case=*/!is_cuda_mode()),
      " out of memory. Tried to allocate ",
      bytes > ampdrv::ledger::kLargestRequest ? "more than 1EB memory" : format_size(bytes), ". ",
      device, " has a total capacity of ", format_size(shortage.allowed), ", of which ",
      format_size(shortage.allocated), " is allocated. ");
}

void tell_profiler_of(c10::Device device, size_t bytes, const Shortage& shortage) {
  c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(bytes), shortage.allocated,
                                   shortage.reserved, device);
}

}  // namespace

void add_out_of_memory_observer(OutOfMemoryObserver observer) {
  const std::lock_guard lock(ampdrv::ledger::mutex());
  out_of_memory_observers().push_back(new OutOfMemoryObserver(std::move(observer)));
}

[[gnu::noinline]] void report_shortage(c10::Device device, size_t bytes, bool was_granted) {
  const Shortage shortage(device, bytes);
  tell_profiler_of(device, bytes, shortage);
  for (const OutOfMemoryObserver* observer : shortage.observers) {
    (*observer)(device.index(), shortage.segment, shortage.allowed, shortage.free);
  }
  if (was_granted) return;
  C10_THROW_ERROR(OutOfMemoryError,
                  is_cuda_mode()
                      ? cuda_message(device, shortage)
                      : own_message(device, bytes, shortage) +
                            "Free some tensors, use a smaller batch, or raise AMPDEV_MEMORY.");
}

[[gnu::noinline]] void throw_host_out_of_memory(c10::Device device, size_t bytes) {
  ampdrv::ledger::Locked(device.index())->count_failure();
  const Shortage shortage(device, bytes);
  tell_profiler_of(device, bytes, shortage);
  std::string message = own_message(device, bytes, shortage);
  if (bytes > ampdrv::ledger::kLargestRequest) C10_THROW_ERROR(OutOfMemoryError, message);
  const std::string free = format_size(ampdrv::host_memory_available());
  if (is_cuda_mode()) {
    message +=
        "The host ran out, and not the card: the emulated GPU lives in the host's memory, "
        "of which " +
        free +
        " is free. To learn whether the program fits the card, without "
        "the memory, run it with `ampdev fit`.";
  } else {
    message += "The device lives in the host's memory, of which " + free +
               " is free. Free some tensors, or use a smaller batch.";
  }
  C10_THROW_ERROR(OutOfMemoryError, message);
}

}  // namespace torch_ampdev::runtime

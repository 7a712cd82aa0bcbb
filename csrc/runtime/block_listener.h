#pragma once

#include <c10/core/Stream.h>

#include <atomic>

namespace torch_ampdev::runtime {

// Hears of blocks of memory, each known by its first byte on the host. It is called under no lock.
class BlockListener {
 public:
  virtual ~BlockListener() = default;

  // The block now has this address in the device's ledger. It may throw.
  virtual void on_charge(const void* data, c10::Device device, uint64_t address) = 0;
  virtual void on_record_stream(const void* data, c10::Device device, c10::Stream stream) = 0;
  // Of any block of the pool's, or a pinned one, before it can be used again.
  virtual void on_release(const void* data) = 0;
};

// Null while nothing listens. A listener must never be destroyed.
inline std::atomic<BlockListener*> block_listener = nullptr;

}  // namespace torch_ampdev::runtime

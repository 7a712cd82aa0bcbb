#include "observers/known_values.h"

#include <sys/mman.h>

#include <unordered_map>

#include "ampdrv/fork_safe_mutex.h"
#include "ampdrv/pool.h"

namespace torch_ampdev::observers {
namespace {

struct StorageRecord {
  c10::weak_intrusive_ptr<c10::StorageImpl> storage;  // It keeps the address from being reused.
  Values values = Values::known;
  size_t kept_bytes = 0;
};

// Holds the lock for as long as it lives.
class StorageRecords {
 public:
  const StorageRecord* find(const c10::Storage& storage) const {
    const auto found = all().find(storage.unsafeGetStorageImpl());
    return found == all().end() ? nullptr : &found->second;
  }

  StorageRecord& add(const c10::Storage& storage) {
    static size_t next_sweep = 0;
    if (all().size() >= next_sweep) next_sweep = 2 * sweep().size() + 1024;
    return all()
        .try_emplace(storage.unsafeGetStorageImpl(), StorageRecord{storage.getWeakStorageImpl()})
        .first->second;
  }

  using Map = std::unordered_map<const c10::StorageImpl*, StorageRecord>;

  const Map& sweep() {
    std::erase_if(all(), [](const auto& entry) { return entry.second.storage.expired(); });
    return all();
  }

 private:
  static Map& all() {
    static auto* const records = new Map;  // Leaked: ops may run after static destructors.
    return *records;
  }

  std::lock_guard<std::mutex> lock_{ampdrv::fork_safe_mutex<StorageRecords>()};
};

}  // namespace

Values values_of(const at::Tensor& tensor) {
  if (!tensor.has_storage()) return Values::known;
  const StorageRecords records;
  const StorageRecord* record = records.find(tensor.storage());
  return record ? record->values : Values::known;
}

void set_values(const at::Tensor& tensor, Values values) {
  if (!tensor.has_storage() || values_of(tensor) == values) return;
  StorageRecords records;
  StorageRecord& record = records.add(tensor.storage());
  record.values = values;
  if (values == Values::unknown) record.kept_bytes = 0;
}

void count_as_kept(const at::Tensor& tensor) {
  if (tensor.has_storage()) StorageRecords().add(tensor.storage()).kept_bytes = tensor.nbytes();
}

size_t kept_bytes() {
  StorageRecords records;
  size_t total = 0;
  for (const auto& [address, record] : records.sweep()) total += record.kept_bytes;
  return total;
}

bool discard_pages(const at::Tensor& tensor) {
  if (!tensor.has_storage()) return false;
  const c10::Storage& storage = tensor.storage();
  void* const data = const_cast<void*>(storage.data());
  // A slice of a storage, and a lazy clone, point into memory that is not theirs alone.
  return storage.resizable() && data == storage.data_ptr().get_context() &&
         ampdrv::pool::is_unbacked(data) && madvise(data, storage.nbytes(), MADV_DONTNEED) == 0;
}

}  // namespace torch_ampdev::observers

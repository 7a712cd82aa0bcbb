#include "distributed/transfers.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cstring>
#include <list>
#include <thread>

#include "ampdrv/fork_safe_mutex.h"

namespace torch_ampdev::distributed {
namespace {

class Transfer final : public c10d::Work {
 public:
  Transfer(c10d::OpType type, std::chrono::milliseconds timeout)
      : Work(-1, type), timeout_(timeout) {}

  void end(std::exception_ptr error = nullptr, bool was_aborted = false) {
    was_aborted_ = was_aborted;
    finish(std::move(error));
  }

  // The timeout counts from the wait, as gloo's does, so a receive may be posted long before.
  bool wait(std::chrono::milliseconds timeout) override {
    if (timeout == kNoTimeout) timeout = timeout_;
    std::unique_lock lock(mutex_);
    TORCH_CHECK_WITH(DistBackendError, cv_.wait_for(lock, timeout, [&] { return completed_; }),
                     "Timed out waiting ", timeout.count(), "ms for a ",
                     opType_ == c10d::OpType::SEND ? "send" : "receive",
                     " that the peer has not matched.");
    if (exception_) std::rethrow_exception(exception_);
    return !was_aborted_;
  }

 private:
  std::chrono::milliseconds timeout_;
  std::atomic<bool> was_aborted_ = false;
};

struct TransferToSelf {
  GroupId group;
  Kind kind;
  int64_t tag;
  at::Tensor buffer;
  c10::intrusive_ptr<Transfer> transfer;
};

auto& unmatched_transfers = *new std::list<TransferToSelf>;

template <typename Predicate>
std::optional<TransferToSelf> take_unmatched(Predicate&& is_wanted) {
  const auto found = std::ranges::find_if(unmatched_transfers, is_wanted);
  if (found == unmatched_transfers.end()) return std::nullopt;
  TransferToSelf taken = std::move(*found);
  unmatched_transfers.erase(found);
  return taken;
}

}  // namespace

WorkPtr watch_transfer(c10d::Work& host, std::chrono::milliseconds timeout) {
  auto transfer = c10::make_intrusive<Transfer>(host.retrieveOpType(), timeout);
  std::thread([&host, transfer] {
    constexpr std::chrono::years kForever(10);
    try {
      transfer->end(nullptr, /*was_aborted=*/!host.wait(kForever));
    } catch (...) {
      transfer->end(std::current_exception());
    }
  }).detach();
  return transfer;
}

WorkPtr transfer_to_self(GroupId group, Kind kind, int64_t tag, const at::Tensor& buffer,
                         std::chrono::milliseconds timeout) {
  TORCH_CHECK_VALUE(buffer.is_contiguous(), "Tensors for P2P must be non-overlapping and dense");
  const bool sends = kind == Kind::send;
  TransferToSelf mine{
      group, kind, tag, buffer,
      c10::make_intrusive<Transfer>(sends ? c10d::OpType::SEND : c10d::OpType::RECV, timeout)};
  std::unique_lock lock(ampdrv::fork_safe_mutex<TransferToSelf>());
  const auto other = take_unmatched([&](const TransferToSelf& item) {
    return item.group == group && item.kind != kind && item.tag == tag;
  });
  if (!other) return unmatched_transfers.emplace_back(std::move(mine)).transfer;
  lock.unlock();

  const at::Tensor &sent = sends ? buffer : other->buffer, &target = sends ? other->buffer : buffer;
  const auto end_other = c10::make_scope_exit([&] { other->transfer->end(); });
  TORCH_CHECK_WITH(DistBackendError, sent.nbytes() == target.nbytes(), "A rank sends itself ",
                   sent.nbytes(), " bytes, but receives ", target.nbytes(), ".");
  if (sent.numel() > 0) std::memmove(target.data_ptr(), sent.const_data_ptr(), sent.nbytes());
  mine.transfer->end();
  return mine.transfer;
}

void check_transfers_to_self_are_matched(GroupId group) {
  std::list<TransferToSelf> left;
  {
    const std::lock_guard lock(ampdrv::fork_safe_mutex<TransferToSelf>());
    while (auto item = take_unmatched([&](const auto& item) { return item.group == group; })) {
      left.push_back(std::move(*item));
    }
  }
  for (const TransferToSelf& item : left) item.transfer->end(nullptr, /*was_aborted=*/true);
  TORCH_CHECK_WITH(DistBackendError, left.empty(),
                   "NCCL error: invalid usage. A rank that sends to itself needs the send and the "
                   "receive in one batch_isend_irecv.");
}

}  // namespace torch_ampdev::distributed

#include "distributed/work.h"

#include <algorithm>

#include "distributed/transfers.h"

namespace torch_ampdev::distributed {
namespace {

using c10::ivalue::Future;

class DeviceWork final : public c10d::Work {
 public:
  DeviceWork(InFlights parts, Tensors results, std::optional<Position> position, c10d::OpType type)
      : Work(-1, type),
        parts_(std::move(parts)),
        results_(std::move(results)),
        position_(position) {}

  bool isCompleted() override {
    const auto is_completed = [](const auto& part) { return part->work->isCompleted(); };
    const bool is_done = Work::isCompleted() || (std::ranges::all_of(parts_, is_completed) &&
                                                 std::ranges::all_of(earlier(), is_completed));
    if (is_done) end.finish();
    return is_done;
  }
  bool isSuccess() const override { return !exception(); }
  std::exception_ptr exception() const override {
    for (const auto& part : parts_) {
      if (std::exception_ptr error = part->work->exception()) return error;
    }
    return nullptr;
  }
  int sourceRank() const override {
    if (parts_.size() != 1) return Work::sourceRank();
    return (parts_[0]->watched ? parts_[0]->watched : parts_[0]->work)->sourceRank();
  }
  Tensors result() override { return results_; }
  void blockCurrentStream() override { wait(kNoTimeout); }
  void synchronize() override { wait(kNoTimeout); }

  void abort() override {
    for (const auto& part : parts_) (part->watched ? part->watched : part->work)->abort();
  }

  bool wait(std::chrono::milliseconds timeout) override {
    end.wait();
    if (timeout != kNoTimeout) end.finish();  // NCCL then makes the host wait.
    if (!Work::isCompleted()) {
      if (!wait_for(parts_, timeout) || !wait_for(earlier(), timeout)) return false;
      finish();
    }
    Work::synchronize();
    return true;
  }

  // NCCL's futures are complete from the start, so callbacks run at once, on the calling thread.
  // Hooks such as PowerSGD's count on that to start their collectives in one order on every rank.
  c10::intrusive_ptr<Future> getFuture() override {
    auto future = c10::make_intrusive<Future>(c10::ListType::ofTensors());
    try {
      wait(kNoTimeout);
      end.finish();  // Which streams wait for the future cannot be seen.
      future->markCompleted(results_);
    } catch (const std::exception&) {
      future->setError(std::current_exception());
    }
    return future;
  }

  c10::intrusive_ptr<Future> getFutureResult() override {
    auto future = c10::make_intrusive<Future>(c10::AnyEnumType::get());
    future->markCompleted(static_cast<int64_t>(result_of(getFuture()->exception_ptr())));
    return future;
  }

  WorkEnd end;

 private:
  InFlights earlier() const { return position_ ? queued_before(*position_) : InFlights(); }

  InFlights parts_;
  Tensors results_;
  std::optional<Position> position_;
};

}  // namespace

WorkPtr make_device_work(InFlights parts, Tensors results, std::optional<Position> position) {
  const c10d::OpType type =
      parts.empty() ? c10d::OpType::UNKNOWN : parts[0]->work->retrieveOpType();
  return c10::make_intrusive<DeviceWork>(std::move(parts), std::move(results), position, type);
}

void set_end(c10d::Work& work, WorkEnd end) { static_cast<DeviceWork&>(work).end = std::move(end); }

WorkPtr end_coalescing(GroupId group) {
  InFlights parts = close_batch(group);
  check_transfers_to_self_are_matched(group);
  auto work = c10::make_intrusive<DeviceWork>(std::move(parts), Tensors(), next_position(group),
                                              c10d::OpType::COALESCED);
  work->end = end_of_group(group);
  return work;
}

}  // namespace torch_ampdev::distributed

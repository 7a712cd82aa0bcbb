#include "runtime/guard.h"

#include <array>
#include <atomic>

#include "ampdrv/fork_safe_mutex.h"
#include "ampdrv/settings.h"
#include "compat/device_guard.h"
#include "runtime/allocator.h"
#include "runtime/capture.h"
#include "runtime/devices.h"
#include "runtime/hazards.h"
#include "runtime/identity.h"
#include "runtime/streams.h"

namespace torch_ampdev::runtime {
namespace {

using EventHandle = std::shared_ptr<const Event>;

thread_local std::array<c10::StreamId, ampdrv::kMaxDevices> current_streams{};
std::atomic<bool> has_stream_changed{false};  // On any thread. It is cheaper to read than those.
void (*wait_for_device)(c10::DeviceIndex) = nullptr;

// Another thread may be recording the event again.
EventHandle last_record(void* handle) {
  const std::lock_guard lock(ampdrv::fork_safe_mutex<EventHandle>());
  return *static_cast<EventHandle*>(handle);
}

class Guard final : public compat::DeviceGuardBase {
 public:
  c10::DeviceType type() const override { return identity().device_type; }
  c10::DeviceIndex deviceCount() const noexcept override { return device_count(); }
  c10::DeviceCapability getDeviceCapability(c10::Device) const override {
    c10::DeviceCapability capability;
    auto& types = capability.capability_data.supported_scalar_types;
    types.has_QInt8 = types.has_QUInt8 = types.has_QInt32 = 0;
    types.has_QUInt4x2 = types.has_QUInt2x4 = 0;
    return capability;
  }

  c10::Device getDevice() const override { return current_device(); }
  void setDevice(c10::Device device) const override { set_current_device(device.index()); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.index() >= 0 && device.index() < device_count()) set_current_device(device.index());
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device previous = current_device();
    setDevice(device);
    return previous;
  }

  c10::Stream getStream(c10::Device device) const override {
    device = resolve_device(device.index());
    return c10::Stream(c10::Stream::UNSAFE, device, current_streams[device.index()]);
  }
  c10::Stream getDefaultStream(c10::Device device) const override {
    return c10::Stream(c10::Stream::DEFAULT, resolve_device(device.index()));
  }
  c10::Stream getNewStream(c10::Device device, int priority) const override {
    return stream_from_pool(resolve_device(device.index()), priority);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool is_high_priority) const override {
    return getNewStream(device, is_high_priority ? 1 - kPriorities : 0);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    const c10::Stream previous = getStream(stream.device());
    current_streams[previous.device_index()] = stream.id();
    if (stream.id() != 0) {
      has_stream_changed = true;
      note_overlap();
    }
    return previous;
  }
  bool isStreamCapturing(const c10::Stream& stream) const override { return is_capturing(stream); }
  bool queryStream(const c10::Stream& stream) const override { return query(stream); }
  void synchronizeStream(const c10::Stream& stream) const override { synchronize(stream); }
  void synchronizeDevice(c10::DeviceIndex index) const override {
    const c10::Device device = resolve_device(index);
    synchronize(device);
    if (wait_for_device) wait_for_device(device.index());
  }
  void recordDataPtrOnStream(const c10::DataPtr& data, const c10::Stream& stream) const override {
    device_allocator()->recordStream(data, stream);
  }

  void record(void** handle, const c10::Stream& stream, c10::DeviceIndex index,
              c10::EventFlag flag) const override {
    TORCH_CHECK(index == -1 || index == stream.device_index(), "Event device index ", +index,
                " does not match recording stream's device index ", +stream.device_index(), ".");
    EventHandle event = record_event(stream, compat::is_timed(flag));
    const std::lock_guard lock(ampdrv::fork_safe_mutex<EventHandle>());
    if (*handle == nullptr) *handle = new EventHandle;
    static_cast<EventHandle*>(*handle)->swap(event);
  }
  void destroyEvent(void* handle, c10::DeviceIndex) const noexcept override {
    delete static_cast<EventHandle*>(handle);
  }
  void block(void* handle, const c10::Stream& stream) const override {
    if (handle) wait_event(*last_record(handle), stream);
  }
  bool queryEvent(void* handle) const override { return !handle || query(*last_record(handle)); }
  void synchronizeEvent(void* handle) const override {
    if (handle) synchronize(*last_record(handle));
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    TORCH_CHECK_VALUE(start && end,
                      "Both events must be recorded before calculating elapsed time.");
    const EventHandle first = last_record(start), last = last_record(end);
    AMPDEV_CHECK_AS_CUDA(
        first->stream.device() == last->stream.device(),
        "CUDA error: invalid resource handle\nelapsed_time needs two events of one "
        "device, but got ",
        first->stream.device(), " and ", last->stream.device(), ".");
    return elapsed_milliseconds(*first, *last);
  }
};

}  // namespace

c10::StreamId current_stream_id(c10::DeviceIndex index) {
  return has_stream_changed ? current_streams[index] : 0;
}

void on_synchronize(void (*wait)(c10::DeviceIndex)) { wait_for_device = wait; }

void register_guard() { c10::impl::registerDeviceGuard(identity().device_type, new Guard); }

}  // namespace torch_ampdev::runtime

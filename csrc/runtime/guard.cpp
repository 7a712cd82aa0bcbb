#include "runtime/guard.h"

#include <array>
#include <atomic>
#include <chrono>

#include "ampdrv/settings.h"
#include "compat/device_guard.h"
#include "runtime/asserts.h"
#include "runtime/devices.h"
#include "runtime/identity.h"

namespace torch_ampdev::runtime {
namespace {

// An event is the time at which it was recorded: every op before it has finished by then.
using Event = std::chrono::steady_clock::time_point;

thread_local std::array<c10::StreamId, ampdrv::kMaxDevices> current_streams{};
std::atomic<bool> has_stream_changed{false};  // On any thread. It is cheaper to read than those.
std::atomic<c10::StreamId> last_stream_id{0};
void (*wait_for_device)(c10::DeviceIndex) = nullptr;

// Each way of asking whether work is done would report its failure.
bool is_done() {
  check_for_failed_assert(/*waits=*/true);
  return true;
}

// Ops run synchronously, so a stream is only a name and there is never anything to wait for.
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
  c10::Stream getNewStream(c10::Device device, int) const override {
    return c10::Stream(c10::Stream::UNSAFE, resolve_device(device.index()), ++last_stream_id);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override {
    return getNewStream(device, 0);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    const c10::Stream previous = getStream(stream.device());
    current_streams[previous.device_index()] = stream.id();
    if (stream.id() != 0) has_stream_changed = true;
    return previous;
  }
  bool queryStream(const c10::Stream&) const override { return is_done(); }
  void synchronizeStream(const c10::Stream&) const override { is_done(); }
  void synchronizeDevice(c10::DeviceIndex index) const override {
    const c10::Device device = resolve_device(index);
    is_done();
    if (wait_for_device) wait_for_device(device.index());
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex index,
              c10::EventFlag) const override {
    TORCH_CHECK(index == -1 || index == stream.device_index(), "Event device index ", +index,
                " does not match recording stream's device index ", +stream.device_index(), ".");
    if (*event == nullptr) *event = new Event;
    *static_cast<Event*>(*event) = Event::clock::now();
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Event*>(event);
  }
  void block(void*, const c10::Stream&) const override {}
  bool queryEvent(void*) const override { return is_done(); }
  void synchronizeEvent(void*) const override { is_done(); }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    TORCH_CHECK_VALUE(start && end,
                      "Both events must be recorded before calculating elapsed time.");
    const auto elapsed = *static_cast<Event*>(end) - *static_cast<Event*>(start);
    return std::chrono::duration<double, std::milli>(elapsed).count();
  }
};

}  // namespace

c10::StreamId current_stream_id(c10::DeviceIndex index) {
  return has_stream_changed ? current_streams[index] : 0;
}

void on_synchronize(void (*wait)(c10::DeviceIndex)) { wait_for_device = wait; }

void register_guard() { c10::impl::registerDeviceGuard(identity().device_type, new Guard); }

}  // namespace torch_ampdev::runtime

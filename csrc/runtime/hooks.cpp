#include "runtime/hooks.h"

#include <ATen/detail/PrivateUse1HooksInterface.h>

#include "compat/cuda_hooks.h"
#include "runtime/allocator.h"
#include "runtime/devices.h"
#include "runtime/generator.h"
#include "runtime/identity.h"
#include "runtime/pinned_memory.h"
#include "runtime/streams.h"

namespace torch_ampdev::runtime {
namespace {

// What ATen asks of any accelerator. `Interface` is that of the identity's device type.
template <typename Interface>
class CommonHooks : public Interface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return is_in_use(); }

  c10::DeviceIndex deviceCount() const override { return device_count(); }
  c10::DeviceIndex getCurrentDevice() const override { return current_device().index(); }
  void setCurrentDevice(c10::DeviceIndex index) const override { set_current_device(index); }
  c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const override {
    const c10::DeviceIndex previous = getCurrentDevice();
    set_current_device(index);
    return previous;
  }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const override {
    return exchangeDevice(index);
  }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return default_generator(index);
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return make_generator(index);
  }

  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }
  bool isPinnedPtr(const void* data) const override { return is_pinned(data); }

  // All devices share one address space, so a pointer says nothing of its device.
  c10::Device getDeviceFromPtr(void*) const override { return current_device(); }
};

class CudaHooks final : public CommonHooks<at::CUDAHooksInterface> {
 public:
  void init() const override {}
  bool hasCUDA() const override { return true; }
  int getNumGPUs() const override { return device_count(); }
  c10::DeviceIndex current_device() const override { return getCurrentDevice(); }
  void deviceSynchronize(c10::DeviceIndex index) const override {
    synchronize(resolve_device(index));
  }
  c10::Allocator* getCUDADeviceAllocator() const override { return device_allocator(); }
  std::string showConfig() const override { return "  - CUDA is emulated by torch_ampdev\n"; }
};

class Hooks final : public CommonHooks<at::PrivateUse1HooksInterface> {
 public:
  explicit Hooks(ResizeStorage resize) : resize_(resize) {}

  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    resize_(storage, bytes);
  }

 private:
  ResizeStorage resize_;
};

}  // namespace

void register_hooks(ResizeStorage resize) {
  if (is_cuda_mode()) return compat::replace_cuda_hooks<CudaHooks>();
  TORCH_CHECK(!at::isPrivateUse1HooksRegistered(),
              "torch_ampdev needs PyTorch's one slot for a device plugin, which '",
              c10::get_privateuse1_backend(), "' has taken. Import only one of the two.");
  c10::register_privateuse1_backend(std::string(identity().name));
  at::RegisterPrivateUse1HooksInterface(new Hooks(resize));
}

}  // namespace torch_ampdev::runtime

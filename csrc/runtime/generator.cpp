#include "runtime/generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <c10/util/hash.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <vector>

#include "ampdrv/models.h"
#include "runtime/capture.h"
#include "runtime/devices.h"
#include "runtime/identity.h"
#include "runtime/rehearsal.h"
#include "runtime/workspace.h"

namespace torch_ampdev::runtime {
namespace {

// What generators share through graphsafe_get_state.
struct SharedState : PhiloxState {
  bool is_in_graph = false;  // A failed capture leaves it so, as on a GPU.
  uint64_t offset_in_graph = 0;
  std::weak_ptr<void> on_device = {};
};

class PhiloxGenerator final : public c10::GeneratorImpl {
 public:
  explicit PhiloxGenerator(c10::Device device)
      : GeneratorImpl(device, c10::DispatchKeySet(identity().dense_key)) {}

  uint64_t current_seed() const override { return state_->seed; }
  void set_current_seed(uint64_t seed) override {
    if (is_current_stream_capturing()) return keep_seed(seed);
    static_cast<PhiloxState&>(*state_) = {seed, 0};
    for_rnn_dropout.reset();
  }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(/*is_cuda=*/true));
    return state_->seed;
  }

  uint64_t get_offset() const override { return offset_in_use(); }
  void set_offset(uint64_t offset) override {
    TORCH_CHECK(offset % 4 == 0, "offset must be a multiple of 4");
    offset_in_use() = offset;
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    auto bytes = at::detail::empty_cpu({int64_t{sizeof(PhiloxState)}}, at::kByte);
    const PhiloxState state{state_->seed, get_offset()};
    std::memcpy(bytes.mutable_data_ptr(), &state, sizeof(PhiloxState));
    return bytes.getIntrusivePtr();
  }
  // Like CUDA, it also takes the seed alone, which is what old checkpoints hold.
  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    const auto size = static_cast<size_t>(bytes.numel());
    TORCH_CHECK(size == sizeof(PhiloxState) || size == sizeof(state_->seed),
                "RNG state is wrong size");
    PhiloxState state{0, 0};
    std::memcpy(&state, bytes.data(), size);
    if (is_current_stream_capturing()) {
      keep_seed(state.seed);
      return set_offset(state.offset);
    }
    set_offset(state.offset);
    state_->seed = state.seed;
    for_rnn_dropout.reset();
  }

  // These share the state, where the two above copy it.
  c10::intrusive_ptr<c10::GeneratorImpl> graphsafe_get_state() const override {
    auto twin = c10::make_intrusive<PhiloxGenerator>(device());
    twin->state_ = state_;
    return twin;
  }
  void graphsafe_set_state(const c10::intrusive_ptr<c10::GeneratorImpl>& other) override {
    const auto* source = dynamic_cast<const PhiloxGenerator*>(other.get());
    TORCH_CHECK(source, "Expected a ", identity().name, " Generator");
    state_ = source->state_;
  }

  static SharedState& state_of(const at::Generator& generator) {
    return *generator.get<PhiloxGenerator>()->state_;
  }

  std::shared_ptr<kernels::XorwowThreads> for_rnn_dropout;

 private:
  uint64_t& offset_in_use() const {
    return state_->is_in_graph && is_current_stream_capturing() ? state_->offset_in_graph
                                                                : state_->offset;
  }

  void keep_seed(uint64_t seed) const {
    TORCH_CHECK(seed == state_->seed,
                "CUDAGeneratorImpl::set_current_seed can be called during stream capture only if "
                "new seed is the same as the original seed.");
  }

  PhiloxGenerator* clone_impl() const override {
    auto* copy = new PhiloxGenerator(device());
    *copy->state_ = {*state_, /*is_in_graph=*/Rehearsal::current() != nullptr};
    return copy;
  }

  std::shared_ptr<SharedState> state_ =
      std::make_shared<SharedState>(SharedState{{c10::default_rng_seed_val, 0}});
};

}  // namespace

const at::Generator& default_generator(c10::DeviceIndex index) {
  static const auto* const generators = [] {
    auto* all = new std::vector<at::Generator>;
    for (c10::DeviceIndex i = 0; i < device_count(); ++i) {
      // Random, unless torch.manual_seed ran before the device existed.
      all->emplace_back(make_generator(i))
          .set_current_seed(at::detail::getDefaultCPUGenerator().current_seed());
    }
    return all;
  }();
  return (*generators)[resolve_device(index).index()];
}

at::Generator make_generator(c10::DeviceIndex index) {
  // CUDA keeps the index as it was given, since a generator serves every card.
  const c10::Device as_given(identity().device_type, index);
  return at::make_generator<PhiloxGenerator>(is_cuda_mode() ? as_given : resolve_device(index));
}

std::shared_ptr<kernels::XorwowThreads> rnn_dropout_generators(c10::Device device) {
  auto& source = *default_generator(device.index()).get<PhiloxGenerator>();
  if (const std::lock_guard lock(source.mutex_); source.for_rnn_dropout) {
    return source.for_rnn_dropout;
  }
  const auto seed = at::empty({}, at::dtype(at::kLong).device(device)).random_().item<int64_t>();
  const int threads = rnn_dropout_generator_count();
  const std::lock_guard lock(source.mutex_);
  return source.for_rnn_dropout = std::make_shared<kernels::XorwowThreads>(seed, threads);
}

// The memory that they take gives the H100's count. For other cards the rule is an assumption.
int rnn_dropout_generator_count() {
  const ampdrv::Model& model = ampdrv::current_model();
  return model.multiprocessors * model.threads_per_multiprocessor / 2;
}

PhiloxState reserve_words(const at::Generator& generator, uint64_t words) {
  const std::lock_guard lock(generator.unsafeGetGeneratorImpl()->mutex_);
  SharedState& state = PhiloxGenerator::state_of(generator);
  Rehearsal* const rehearsal = Rehearsal::current();
  TORCH_CHECK(!rehearsal || state.is_in_graph,
              "Attempt to increase offset for a CUDA generator not in capture mode. Call the "
              "graph's register_generator_state before the capture.");
  TORCH_CHECK(rehearsal || !state.is_in_graph,
              "Offset increment outside graph capture encountered unexpectedly. A capture is under "
              "way on another stream, or one has failed and none has succeeded since.");
  uint64_t& offset = rehearsal ? state.offset_in_graph : state.offset;
  const auto is_its_own = [&](const Draw& draw) { return draw.generator == generator; };
  if (rehearsal && std::ranges::none_of(rehearsal->draws, is_its_own)) {
    rehearsal->draws.push_back({generator, generator.graphsafe_get_state(), offset});
  }
  return {state.seed, std::exchange(offset, offset + (words + 3) / 4 * 4)};
}

RegisteredState::RegisteredState(const at::Generator& generator)
    : state_(generator.graphsafe_get_state()),
      on_device_(PhiloxGenerator::state_of(state_).on_device.lock()) {
  if (on_device_) return;
  const auto word = [] { return Workspace(current_device(), sizeof(uint64_t), "generator"); };
  on_device_ = std::make_shared<std::array<Workspace, 2>>(std::array{word(), word()});
  PhiloxGenerator::state_of(state_).on_device = on_device_;
}

bool RegisteredState::is_of(const at::Generator& generator) const {
  return &PhiloxGenerator::state_of(generator) == &PhiloxGenerator::state_of(state_);
}

void RegisteredState::begin_capture() {
  PhiloxGenerator::state_of(state_).is_in_graph = true;
  PhiloxGenerator::state_of(state_).offset_in_graph = 0;
}

void RegisteredState::end_capture() {
  PhiloxGenerator::state_of(state_).is_in_graph = false;
  words_ = PhiloxGenerator::state_of(state_).offset_in_graph;
}

void RegisteredState::begin_replay() {
  if (words_ > 0) first_offset_ = reserve_words(state_, words_).offset;
}

at::Generator RegisteredState::at_offset(uint64_t offset_in_graph) const {
  at::Generator copy = state_.clone();
  copy.set_offset(first_offset_ + offset_in_graph);
  return copy;
}

at::Generator derive_cpu_generator(const at::Generator& generator) {
  const PhiloxState state = reserve_words(generator, 4);
  // The CPU's engine reads only the low 32 bits of its seed, so mix everything into them.
  return at::detail::createCPUGenerator(
      c10::twang_mix64(c10::twang_mix64(state.seed) ^ state.offset));
}

}  // namespace torch_ampdev::runtime

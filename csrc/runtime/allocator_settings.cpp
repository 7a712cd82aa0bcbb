#include "runtime/allocator_settings.h"

#include <atomic>
#include <cstdlib>

#include "ampdrv/ledger/devices.h"
#include "ampdrv/settings.h"
#include "ampdrv/text.h"
#include "compat/allocator_config.h"
#include "runtime/hazards.h"

namespace torch_ampdev::runtime {
namespace {

std::atomic<bool> are_settings_read = false;
std::atomic<size_t> max_split_size_at_start = ampdrv::ledger::kUnlimited;

ampdrv::ledger::Options parsed_options() {
  using Config = compat::AllocatorConfig;
  ampdrv::ledger::Options options{
      .expands_segments = Config::use_expandable_segments(),
      .large_segment = compat::large_segment_size(),
      .max_split_size = Config::max_split_size(),
      .max_oversize_slack = Config::max_non_split_rounding_size(),
      .collection_threshold = Config::garbage_collection_threshold(),
  };
  for (size_t size = ampdrv::ledger::kMiB; size_t& parts : options.divisions) {
    parts = Config::roundup_power2_divisions(size);
    size *= 2;
  }
  return options;
}

// For the keys that c10 leaves to CUDA's allocator.
std::optional<std::string> setting(const std::string& text, const std::string& key) {
  const c10::CachingAllocator::ConfigTokenizer tokens(text);
  for (size_t index = 0; index + 2 < tokens.size(); ++index) {
    if (tokens[index] == key) return tokens[index + 2];
  }
  return std::nullopt;
}

void apply_options() {
  const ampdrv::ledger::Options options = parsed_options();
  for (int index = 0; index < ampdrv::settings().device_count; ++index) {
    ampdrv::ledger::Locked(index)->set_options(options);
  }
}

// These count only at the start.
void apply_cuda_settings(const std::string& text) {
  const std::string backend = setting(text, "backend").value_or("native");
  TORCH_CHECK_VALUE(backend == "native" || backend == "cudaMallocAsync",
                    "Unknown allocator backend, options are native and cudaMallocAsync");
  if (backend != "native") {
    TORCH_WARN("torch_ampdev has no cudaMallocAsync. Memory figures are the native allocator's.");
  }
  if (const auto typed = setting(text, "per_process_memory_fraction")) {
    const double fraction = std::stod(*typed);
    TORCH_CHECK_VALUE(fraction >= 0 && fraction <= 1,
                      "per_process_memory_fraction is invalid, set it in [0.0, 1.0]");
    for (int index = 0; index < ampdrv::settings().device_count; ++index) {
      ampdrv::ledger::Locked(index)->set_fraction(fraction);
    }
  }
}

[[gnu::noinline]] void read_allocator_variables() {
  const char* const name =
      std::getenv("PYTORCH_CUDA_ALLOC_CONF") ? "PYTORCH_CUDA_ALLOC_CONF" : "PYTORCH_ALLOC_CONF";
  const std::string text = std::getenv(name) ? std::getenv(name) : "";
  const auto refuse = [&](const char* cause) {
    const std::string message =
        c10::str(name, " is ", ampdrv::in_quotes(text), ": ", cause,
                 ". It takes pairs such as expandable_segments:True,max_split_size_mb:512.");
    TORCH_CHECK_VALUE(!is_cuda_mode(), message);
    warn_of_refusal(message);
  };
  try {
    apply_options();
    max_split_size_at_start = compat::AllocatorConfig::max_split_size();
    if (is_cuda_mode()) apply_cuda_settings(text);
  } catch (const c10::Error& error) {
    refuse(error.msg().c_str());
  } catch (const std::logic_error&) {
    refuse("a value is not a number");
  }
  are_settings_read = true;
}

}  // namespace

void follow_allocator_settings() {
  compat::listen_to_allocator_settings([](const std::string&) { apply_options(); });
}

size_t first_max_split_size() { return max_split_size_at_start; }

void read_allocator_settings() {
  if (!are_settings_read.load(std::memory_order_relaxed)) read_allocator_variables();
}

}  // namespace torch_ampdev::runtime

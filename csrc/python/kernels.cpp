#include "kernels/isa.h"
#include "ops/convolution/cudnn_tf32.h"
#include "python/bindings.h"

namespace torch_ampdev::python {

void bind_kernels(pybind11::module_& module) {
  using kernels::Isa;
  pybind11::enum_<Isa>(module, "Isa")
      .value("generic", Isa::generic)
      .value("avx2", Isa::avx2)
      .value("avx512", Isa::avx512);
  module.def("best_isa", &kernels::best_isa);
  module.def("active_isa", &kernels::active_isa);
  module.def("set_max_isa", &kernels::set_max_isa);
  // For the test that holds the rule to the survey, whose convolutions are too large to run.
  module.def("passes_that_cudnn_rounds", [](int64_t groups, int64_t channels, int64_t filters,
                                            int64_t taps, int64_t positions, bool has_channels_last,
                                            bool is_strided, bool has_overlap) {
    const auto [output, input, weight] = ops::passes_that_cudnn_rounds(
        {groups, channels, filters, taps, positions, has_channels_last, is_strided, has_overlap});
    return std::tuple(output, input, weight);
  });
}

}  // namespace torch_ampdev::python

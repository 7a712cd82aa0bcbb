// The kernels whose callers split the work among threads, so that only the instruction set is
// chosen here.

#include "kernels/elementwise/log_softmax.h"
#include "kernels/table.h"

namespace torch_ampdev::kernels {

void gelu(const Gelu& problem) { active_kernels().gelu(problem); }

void evaluate(const FormulaRow& row) { active_kernels().evaluate(row); }

void log_softmax(const void* x, void* out, Format format, int64_t width) {
  active_kernels().log_softmax(x, out, format, width);
}

void transpose(const Transposition& problem) { active_kernels().transpose_16_bits(problem); }

void scan(const Scan& problem) { active_kernels().scan(problem); }

const int64_t* scatter_add(const Scatter& problem) { return active_kernels().scatter_add(problem); }

void sample_backward(const SampledPoints& problem) { active_kernels().sample_backward(problem); }

}  // namespace torch_ampdev::kernels

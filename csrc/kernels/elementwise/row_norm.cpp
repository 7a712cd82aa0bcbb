#include "kernels/elementwise/row_norm.h"

#include <vector>

#include "kernels/integer.h"
#include "kernels/table.h"
#include "kernels/tasks.h"

namespace torch_ampdev::kernels {
namespace {

// A band is a group of adjacent rows, with its own sums for the parameters' gradients. The bands
// depend on the shape alone, so the bits do not depend on the number of threads.
class RowBands {
 public:
  explicit RowBands(const RowNorm& problem) : problem_(problem) {
    constexpr int64_t kMaxBands = 64, kMinValues = 1 << 12;
    rows_ = std::max(divide_up(problem.rows, kMaxBands), divide_up(kMinValues, problem.width));
  }

  int64_t count() const { return divide_up(problem_.rows, rows_); }

  template <typename Compute>
  void for_each_row(const Compute& compute) const {
    run_tasks(count(), threads_for(count(), 2), [&](int64_t band) {
      const int64_t end = std::min(problem_.rows, (band + 1) * rows_);
      for (int64_t row = band * rows_; row < end; ++row) compute(band, row);
    });
  }

 private:
  const RowNorm& problem_;
  int64_t rows_;
};

}  // namespace

void normalize_rows(const RowNorm& problem, const RowNormOutput& output) {
  const KernelTable& kernels = active_kernels();
  RowBands(problem).for_each_row(
      [&](int64_t, int64_t row) { kernels.normalize_row(problem, output, row); });
}

void normalize_rows_backward(const RowNorm& problem, const RowNormGradients& gradients) {
  const KernelTable& kernels = active_kernels();
  const RowBands bands(problem);
  const int64_t sums = gradients.of_parameters ? 2 * problem.width : 0;
  std::vector<float> later_sums((bands.count() - 1) * sums);
  bands.for_each_row([&](int64_t band, int64_t row) {
    RowNormGradients own = gradients;
    if (band > 0 && sums > 0) own.of_parameters = &later_sums[(band - 1) * sums];
    kernels.normalize_row_backward(problem, own, row);
  });
  for (int64_t first = 0; first < std::ssize(later_sums); first += sums) {
    for (int64_t i = 0; i < sums; ++i) gradients.of_parameters[i] += later_sums[first + i];
  }
}

}  // namespace torch_ampdev::kernels

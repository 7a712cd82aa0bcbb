#include "kernels/convolution/direct_block.h"

#include <algorithm>
#include <cstdlib>

#include "kernels/address.h"
#include "kernels/integer.h"
#include "kernels/scratch.h"

namespace torch_ampdev::kernels {
namespace {

// With a single tap, the values that a step skips are left out of the patch.
int64_t skip_of(const Window& window) { return window.taps == 1 ? window.step : 1; }

}  // namespace

int64_t receptive_field(const Window& window, int64_t positions) {
  return (positions - 1) * (window.step / skip_of(window)) +
         std::max<int64_t>(window.taps - 1, 0) * std::abs(window.tap_step) + 1;
}

int64_t BlockWorker::Rows::count() const {
  int64_t count = 1;
  for (const Dim& dim : dims) count *= dim.count;
  return count;
}

Box BlockWorker::Rows::box(int64_t row_stride) const {
  Box box;
  for (size_t index = 0; index < dims.size(); ++index) {
    box[index] = {dims[index].count, dims[index].stored_stride, row_stride};
    row_stride *= dims[index].count;
  }
  return box;
}

void BlockWorker::Rows::list_offsets(std::vector<int32_t>& offsets) const {
  offsets.resize(count());
  offsets[0] = 0;
  int64_t listed = 1;
  for (const Dim& dim : dims) {
    for (int64_t index = listed; index < listed * dim.count; ++index) {
      offsets[index] = offsets[index - listed] + static_cast<int32_t>(dim.patch_stride);
    }
    listed *= dim.count;
  }
}

BlockWorker::BlockWorker(const KernelTable& kernels, const DirectConvolution& problem,
                         const BlockLimits& limits, bool is_depthwise)
    : kernels_(kernels), problem_(problem), is_depthwise_(is_depthwise) {
  const int64_t width = kernels.indirect_panel_columns;
  const int64_t columns = round_up(limits.filters, width);
  // The patch keeps the source's order where it can, so that widening it moves whole vectors.
  const bool has_channels_last =
      is_depthwise || (problem.source.channel_stride == 1 && limits.channels > 1);
  int64_t stride = has_channels_last ? padded_stride(is_depthwise ? columns : limits.channels) : 1;
  int64_t positions = 1, taps = limits.channels;
  for (int axis = kWindowAxes - 1; axis >= 0; --axis) {
    patch_strides_[axis] = stride;
    stride *= receptive_field(problem.windows[axis], limits.positions[axis]);
    positions *= limits.positions[axis];
    taps *= problem.windows[axis].taps;
  }
  patch_channel_stride_ = has_channels_last ? 1 : padded_stride(stride);
  patch_floats_ =
      round_up(has_channels_last ? stride : padded_stride(stride) * limits.channels, width);

  most_taps_ = taps;
  const int64_t rows = std::max(positions, taps);
  panel_stride_ = padded_stride(rows * width);
  sums_stride_ = padded_stride(columns);
  patch_ = thread_scratch(patch_floats_ + columns / width * panel_stride_ + rows * sums_stride_);
  panels_ = patch_ + patch_floats_;
  sums_ = panels_ + columns / width * panel_stride_;
}

BlockWorker::Rows BlockWorker::positions_of(const ConvolutionBlock& block) const {
  const Operand& result = problem_.result;
  Rows rows = {nullptr, result.filter_stride, {}};
  int64_t offset = block.group * result.group_stride + block.filters.first * result.filter_stride;
  for (int axis = 0; axis < kWindowAxes; ++axis) {
    const Window& window = problem_.windows[axis];
    offset += block.positions[axis].first * result.strides[axis];
    rows.dims[kWindowAxes - 1 - axis] = {block.positions[axis].count, result.strides[axis],
                                         window.step / skip_of(window) * patch_strides_[axis]};
  }
  rows.data = element_at(result.data, offset, problem_.format);
  return rows;
}

BlockWorker::Rows BlockWorker::taps_of(const ConvolutionBlock& block) const {
  const Operand& weight = problem_.weight;
  Rows rows = {
      element_at(weight.data, first_tap(weight, block), problem_.format), weight.filter_stride, {}};
  for (int axis = 1; axis < kWindowAxes; ++axis) {
    const Window& window = problem_.windows[axis];
    rows.dims[kWindowAxes - 1 - axis] = {window.taps, weight.strides[axis],
                                         window.tap_step * patch_strides_[axis]};
  }
  rows.dims.back() = {block.channels.count, weight.channel_stride, patch_channel_stride_};
  if (weight.channel_stride == 1) std::ranges::rotate(rows.dims, rows.dims.end() - 1);
  return rows;
}

void BlockWorker::widen_patch(const ConvolutionBlock& block) {
  const Operand& source = problem_.source;
  const Range channels = is_depthwise_ ? block.filters : block.channels;
  const int64_t channel_stride = is_depthwise_ ? source.filter_stride : source.channel_stride;
  int64_t from = block.group * source.group_stride + channels.first * channel_stride;
  int64_t to = 0;
  bool has_zeros = is_depthwise_ && channels.count % kernels_.indirect_panel_columns != 0;
  bool is_outside = false;
  Box box;
  box.back() = {channels.count, channel_stride, patch_channel_stride_};
  for (int axis = 0; axis < kWindowAxes; ++axis) {
    const Window& window = problem_.windows[axis];
    const int64_t skip = skip_of(window);
    const int64_t span = receptive_field(window, block.positions[axis].count);
    const int64_t start =
        window.origin + block.positions[axis].first * window.step - reach_back(window);
    const int64_t first = divide_up(std::max<int64_t>(-start, 0), skip);
    const int64_t end = std::min(span, divide_up(window.extent - start, skip));
    box[axis] = {end - first, skip * source.strides[axis], patch_strides_[axis]};
    from += (start + first * skip) * source.strides[axis];
    to += first * patch_strides_[axis];
    has_zeros |= end - first < span;
    is_outside |= end <= first;
  }
  if (has_zeros) std::fill_n(patch_, patch_floats_, 0.F);
  if (is_outside) return;
  kernels_.widen_box(element_at(source.data, from, problem_.format), problem_.format,
                     problem_.rounds_to_tf32, patch_ + to, box);
}

void BlockWorker::accumulate(const ConvolutionBlock& block, const Rows& rows, const Rows& steps) {
  if (steps.count() == 0) return;
  widen_patch(block);

  const int64_t width = kernels_.indirect_panel_columns;
  const int64_t whole = block.filters.count / width, rest = block.filters.count % width;
  Box box = steps.box(width);
  box[kWindowAxes] = {width, steps.filter_stride, 1};
  box.back() = {whole, width * steps.filter_stride, panel_stride_};
  kernels_.widen_box(steps.data, problem_.format, problem_.rounds_to_tf32, panels_, box);
  if (rest != 0) {
    float* const panel = panels_ + whole * panel_stride_;
    std::fill_n(panel, steps.count() * width, 0.F);
    box[kWindowAxes].count = rest;
    box.back() = {};
    kernels_.widen_box(element_at(steps.data, whole * width * steps.filter_stride, problem_.format),
                       problem_.format, problem_.rounds_to_tf32, panel, box);
  }

  const float* first_tap = patch_;
  for (int axis = 0; axis < kWindowAxes; ++axis) {
    first_tap += reach_back(problem_.windows[axis]) * patch_strides_[axis];
  }
  rows.list_offsets(row_offsets_);
  steps.list_offsets(step_offsets_);
  kernels_.indirect_gemm({.a = first_tap,
                          .rows = row_offsets_,
                          .steps = step_offsets_,
                          .is_columnwise = is_depthwise_,
                          .b_panels = panels_,
                          .panel_stride = panel_stride_,
                          .columns = block.filters.count,
                          .sums = sums_,
                          .sums_stride = sums_stride_});
}

void BlockWorker::write_sums(const Rows& rows, int64_t filters) {
  Box box = rows.box(sums_stride_);
  box.back() = {filters, rows.filter_stride, 1};
  kernels_.narrow_box(sums_, rows.data, problem_.format, box);
}

void BlockWorker::start_result(const ConvolutionBlock& block, const float* bias) {
  const int64_t rows = positions_of(block).count();
  std::fill_n(sums_, rows * sums_stride_, 0.F);
  if (bias == nullptr) return;
  bias += block.group * problem_.filters + block.filters.first;
  for (int64_t row = 0; row < rows; ++row) {
    std::copy_n(bias, block.filters.count, sums_ + row * sums_stride_);
  }
}

void BlockWorker::add_to_result(const ConvolutionBlock& block) {
  accumulate(block, positions_of(block), taps_of(block));
}

void BlockWorker::write_result(const ConvolutionBlock& block) {
  write_sums(positions_of(block), block.filters.count);
}

void BlockWorker::start_weight() { std::fill_n(sums_, weight_sums_floats(), 0.F); }

void BlockWorker::add_to_weight(const ConvolutionBlock& block) {
  accumulate(block, taps_of(block), positions_of(block));
}

void BlockWorker::write_weight(const ConvolutionBlock& block) {
  write_sums(taps_of(block), block.filters.count);
}

}  // namespace torch_ampdev::kernels

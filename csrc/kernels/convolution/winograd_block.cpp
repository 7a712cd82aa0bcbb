#include "kernels/convolution/winograd_block.h"

#include <algorithm>

#include "kernels/address.h"
#include "kernels/integer.h"
#include "kernels/scratch.h"

namespace torch_ampdev::kernels {
namespace {

int64_t tiles_in(const ConvolutionBlock& block) {
  return block.positions[0].count * block.positions[kRowAxis].count *
         block.positions[kColumnAxis].count;
}

int64_t most_tiles(const BlockLimits& limits) {
  return limits.positions[0] * limits.positions[kRowAxis] * limits.positions[kColumnAxis];
}

// A transform writes to all 16 matrices at once, so they must not start in one set of the cache.
int64_t point_stride_for(int64_t floats) {
  constexpr int64_t kLine = kCacheLineBytes / sizeof(float);
  return round_up(floats, 8 * kLine) + 3 * kLine;
}

// The values of `free` for which `fixed + free * step` lies in [0, extent), of those in [0, count).
Range within(int64_t fixed, int64_t step, int64_t extent, int64_t count) {
  const int64_t first = std::max<int64_t>(0, step > 0 ? -fixed : fixed - extent + 1);
  return {first, std::min(count, step > 0 ? extent - fixed : fixed + 1) - first};
}

float direct_result(const WinogradSteps& steps, const DirectConvolution& problem, int64_t group,
                    int64_t filter, const Coordinates& position) {
  const Operand &source = problem.source, &weight = problem.weight;
  int64_t in_source = group * source.group_stride + position[0] * source.strides[0];
  int64_t in_weight = group * weight.group_stride + filter * weight.filter_stride;
  Box box = {BoxDim{problem.channels, source.channel_stride, weight.channel_stride}};
  for (const int axis : {kRowAxis, kColumnAxis}) {
    const Window& window = problem.windows[axis];
    const int64_t start = window.origin + position[axis];
    const Range taps = within(start, window.tap_step, window.extent, window.taps);
    in_source += (start + taps.first * window.tap_step) * source.strides[axis];
    in_weight += taps.first * weight.strides[axis];
    box[axis - 1] = {taps.count, window.tap_step * source.strides[axis], weight.strides[axis]};
  }
  return steps.sum_products(element_at(source.data, in_source, problem.format),
                            element_at(weight.data, in_weight, problem.format), problem.format,
                            box);
}

float direct_tap(const WinogradSteps& steps, const DirectConvolution& problem, int64_t group,
                 int64_t filter, int64_t channel, int64_t tap) {
  const Operand &source = problem.source, &result = problem.result;
  int64_t in_source = group * source.group_stride + channel * source.channel_stride;
  int64_t in_result = group * result.group_stride + filter * result.filter_stride;
  Box box = {BoxDim{problem.windows[0].positions, source.strides[0], result.strides[0]}};
  for (const int axis : {kRowAxis, kColumnAxis}) {
    const Window& window = problem.windows[axis];
    const int64_t start = window.origin + (axis == kRowAxis ? tap / 3 : tap % 3);
    const Range positions = within(start, 1, window.extent, window.positions);
    in_source += (start + positions.first) * source.strides[axis];
    in_result += positions.first * result.strides[axis];
    box[axis - 1] = {positions.count, source.strides[axis], result.strides[axis]};
  }
  return steps.sum_products(element_at(source.data, in_source, problem.format),
                            element_at(result.data, in_result, problem.format), problem.format,
                            box);
}

}  // namespace

int64_t WinogradWorker::sums_floats(const KernelTable& kernels, const BlockLimits& limits,
                                    bool writes_weight) {
  const int64_t width = kernels.winograd->panel_columns;
  const int64_t rows = writes_weight ? limits.channels : most_tiles(limits);
  return divide_up(limits.filters, width) * kWinogradPoints * point_stride_for(rows * width);
}

WinogradWorker::WinogradWorker(const KernelTable& kernels, const DirectConvolution& problem,
                               const BlockLimits& limits, bool writes_weight,
                               std::atomic<int64_t>& allowance)
    : kernels_(kernels),
      steps_(*kernels.winograd),
      problem_(problem),
      allowance_(allowance),
      width_(steps_.panel_columns) {
  const int64_t tiles = most_tiles(limits);
  left_.row_stride =
      writes_weight ? padded_stride(round_up(limits.channels, width_)) : kWinogradDepth;
  left_.point_stride = point_stride_for(tiles * left_.row_stride);
  right_ = {nullptr, point_stride_for(kWinogradDepth * width_), width_};
  sums_ = {nullptr, point_stride_for((writes_weight ? limits.channels : tiles) * width_), width_};

  const int64_t pixels = limits.positions[0] * (2 * limits.positions[kRowAxis] + 2) *
                         (2 * limits.positions[kColumnAxis] + 2);
  const int64_t staged = std::max(pixels * padded_stride(round_up(limits.channels, width_)),
                                  limits.channels * kWinogradTaps * width_);
  staged_ = thread_scratch(staged + kWinogradPoints * (left_.point_stride + right_.point_stride) +
                           sums_floats(kernels, limits, writes_weight));
  left_.data = staged_ + staged;
  right_.data = left_.data + kWinogradPoints * left_.point_stride;
  sums_.data = right_.data + kWinogradPoints * right_.point_stride;
}

// The padding is left out, so that small images are copied whole and not row by row.
WinogradWorker::Patch WinogradWorker::patch_of(const ConvolutionBlock& block,
                                               bool is_source) const {
  const Operand& operand = is_source ? problem_.source : problem_.result;
  const Range channels = is_source ? block.channels : block.filters;
  const int64_t channel_stride = is_source ? operand.channel_stride : operand.filter_stride;
  const Range images = block.positions[0];
  int64_t offset = block.group * operand.group_stride + channels.first * channel_stride +
                   images.first * operand.strides[0];
  int64_t stride = is_source ? padded_stride(round_up(channels.count, width_)) : width_;
  Patch patch = {{staged_, stride, images.count, {}, {}}, nullptr, {}};
  patch.box.back() = {channels.count, channel_stride, 1};
  for (const int axis : {kColumnAxis, kRowAxis}) {
    const Window& window = problem_.windows[axis];
    const Range tiles = block.positions[axis];
    const int64_t start = 2 * tiles.first + (is_source ? window.origin - reach_back(window) : 0);
    const Range held = within(start, 1, is_source ? window.extent : window.positions,
                              2 * tiles.count + (is_source ? 2 : 0));
    const int64_t pixels = std::max<int64_t>(held.count, 0);
    (axis == kRowAxis ? patch.pixels.rows : patch.pixels.columns) = {pixels, tiles.count,
                                                                     -held.first};
    patch.box[axis] = {pixels, operand.strides[axis], stride};
    offset += (start + held.first) * operand.strides[axis];
    stride *= pixels;
  }
  patch.box[0] = {images.count, operand.strides[0], stride};
  patch.stored = element_at(operand.data, offset, problem_.format);
  return patch;
}

WinogradWorker::Patch WinogradWorker::taps_of(const ConvolutionBlock& panel) const {
  const Operand& weight = problem_.weight;
  return {{},
          element_at(weight.data, first_tap(weight, panel), problem_.format),
          {BoxDim{panel.filters.count, weight.filter_stride, 1},
           {3, weight.strides[kColumnAxis], width_},
           {3, weight.strides[kRowAxis], 3 * width_},
           {panel.channels.count, weight.channel_stride, kWinogradTaps * width_}}};
}

void WinogradWorker::transform_source(const ConvolutionBlock& block) {
  const Patch patch = patch_of(block, /*is_source=*/true);
  kernels_.widen_box(patch.stored, problem_.format, false, staged_, patch.box);
  steps_.transform_source(patch.pixels, block.channels.count, left_);
}

// The filters that a panel lacks are zeros, whose sums never count as cancelled.
void WinogradWorker::widen_panel(const Patch& patch, int64_t filters, int64_t rows) {
  if (filters < width_) std::fill_n(staged_, rows * width_, 0.F);
  kernels_.widen_box(patch.stored, problem_.format, false, staged_, patch.box);
}

// If `sums` is null, no panel's sums outlive its visit, so all use the same part of the cache.
template <typename Visit>
void WinogradWorker::for_each_panel(const ConvolutionBlock& block, float* sums,
                                    const Visit& visit) {
  ConvolutionBlock panel = block;
  for (int64_t index = 0; index * width_ < block.filters.count; ++index) {
    panel.filters = {block.filters.first + index * width_,
                     std::min(width_, block.filters.count - index * width_)};
    visit(panel, Points{sums ? sums + index * kWinogradPoints * sums_.point_stride : sums_.data,
                        sums_.point_stride, width_});
  }
}

void WinogradWorker::add_to_result(const ConvolutionBlock& block, Piece piece, const float* bias) {
  transform_source(block);
  const bool is_mirrored = problem_.windows[kRowAxis].tap_step < 0;
  const int64_t channels = block.channels.count;
  const auto add_panel = [&](const ConvolutionBlock& panel, const Points& sums) {
    widen_panel(taps_of(panel), panel.filters.count, channels * kWinogradTaps);
    steps_.transform_taps(staged_, channels, is_mirrored, right_);
    steps_.multiply({left_, false, right_, sums, tiles_in(block), channels, !piece.is_first});
    if (piece.is_last) write_result_panel(panel, sums, bias);
  };
  for_each_panel(block, piece.is_first && piece.is_last ? nullptr : sums_.data, add_panel);
}

void WinogradWorker::add_to_weight(const ConvolutionBlock& block, Piece piece, float* sums) {
  transform_source(block);
  const int64_t tiles = tiles_in(block);
  const auto add_panel = [&](const ConvolutionBlock& panel, const Points& sums) {
    const Patch gradient = patch_of(panel, /*is_source=*/false);
    widen_panel(gradient, panel.filters.count, 4 * tiles);
    steps_.transform_gradient(gradient.pixels, right_);
    steps_.multiply({left_, true, right_, sums, block.channels.count, tiles, !piece.is_first});
    if (piece.is_last) write_weight_panel(panel, sums);
  };
  if (sums == nullptr && !(piece.is_first && piece.is_last)) sums = sums_.data;
  for_each_panel(block, sums, add_panel);
}

void WinogradWorker::write_weight(const ConvolutionBlock& block, float* sums) {
  for_each_panel(block, sums, [&](const ConvolutionBlock& panel, const Points& sums) {
    write_weight_panel(panel, sums);
  });
}

bool WinogradWorker::may_sum_again() {
  return !cancelled_.empty() && (allowance_ -= std::ssize(cancelled_)) >= 0;
}

void WinogradWorker::write_result_panel(const ConvolutionBlock& panel, const Points& sums,
                                        const float* bias) {
  const Patch result = patch_of(panel, /*is_source=*/false);
  const int64_t rows = result.pixels.rows.pixels, columns = result.pixels.columns.pixels;
  cancelled_.clear();
  steps_.restore_result(sums, result.pixels, cancelled_);
  if (may_sum_again()) {
    for (const int32_t offset : cancelled_) {
      const int64_t pixel = offset / width_;
      staged_[offset] =
          direct_result(steps_, problem_, panel.group, panel.filters.first + offset % width_,
                        {panel.positions[0].first + pixel / columns / rows, 0,
                         2 * panel.positions[kRowAxis].first + pixel / columns % rows,
                         2 * panel.positions[kColumnAxis].first + pixel % columns});
    }
  }
  if (bias != nullptr) {
    bias += panel.group * problem_.filters + panel.filters.first;
    steps_.add_bias(staged_, result.pixels.images * rows * columns, bias, panel.filters.count);
  }
  kernels_.narrow_box(staged_, result.stored, problem_.format, result.box);
}

void WinogradWorker::write_weight_panel(const ConvolutionBlock& panel, const Points& sums) {
  cancelled_.clear();
  steps_.restore_taps(sums, panel.channels.count, staged_, cancelled_);
  if (may_sum_again()) {
    for (const int32_t offset : cancelled_) {
      const int64_t row = offset / width_;
      staged_[offset] =
          direct_tap(steps_, problem_, panel.group, panel.filters.first + offset % width_,
                     panel.channels.first + row / kWinogradTaps, row % kWinogradTaps);
    }
  }
  const Patch taps = taps_of(panel);
  kernels_.narrow_box(staged_, taps.stored, problem_.format, taps.box);
}

}  // namespace torch_ampdev::kernels

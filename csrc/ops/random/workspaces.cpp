#include "ops/workspaces.h"

namespace torch_ampdev::ops {
namespace {

void dropout_workspace(const Footprint& call) { call.charge(1); }  // The mask comes first.

// The positions are sorted by random keys.
void randperm_workspace(const Footprint& call) {
  call.charge_results();
  const int64_t positions = bytes_of(call.result()), keys = call.result().numel() * kIndexBytes;
  const Workspace lists[] = {call.take(positions, "sort"), call.take(keys, "sort"),
                             call.take(keys, "sort")};
  charge_radix_sort(call, positions + keys);
}

// With replacement CUDA normalizes the weights and sums them. Otherwise it divides them by noise.
void multinomial_workspace(const Footprint& call, const Tensor& weights, int64_t samples,
                           bool replaces) {
  call.charge_results();
  const Workspace scaled = call.take(bytes_of(weights));
  const Workspace sums = call.take(replaces && samples > 1 ? bytes_of(weights) : 0);
}

}  // namespace

AMPDEV_WORKSPACES(table) {
  table.add({"native_dropout"}, dropout_workspace);
  table.add({"randperm.generator_out"}, randperm_workspace);
  table.add({"multinomial.*"}, multinomial_workspace);
}

}  // namespace torch_ampdev::ops

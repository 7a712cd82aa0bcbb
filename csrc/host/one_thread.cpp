// ATen shares these among threads from a few values on, where waking a thread takes longer than the
// op. None has a result much larger than its first argument.
#include "bridge/host_kernels.h"

namespace torch_ampdev::host {

AMPDEV_HOST_KERNELS(table) {
  table.keep_small_calls_on_one_thread({"_softmax.*",
                                        "_log_softmax.*",
                                        "_softmax_backward_data.*",
                                        "_log_softmax_backward_data.*",
                                        "native_layer_norm",
                                        "native_layer_norm_backward",
                                        "native_group_norm",
                                        "native_group_norm_backward",
                                        "native_batch_norm.*",
                                        "native_batch_norm_backward",
                                        "max.dim",
                                        "max.dim_max",
                                        "min.dim",
                                        "min.dim_min",
                                        "sort.*",
                                        "topk.*",
                                        "gelu.*",
                                        "gelu_backward.*",
                                        "acos.*",
                                        "asin.*",
                                        "atan.*",
                                        "ceil.*",
                                        "cos.*",
                                        "erf.*",
                                        "exp.*",
                                        "expm1.*",
                                        "floor.*",
                                        "log.*",
                                        "log10.*",
                                        "log1p.*",
                                        "log2.*",
                                        "round.*",
                                        "sin.*",
                                        "sqrt.*",
                                        "tan.*",
                                        "tanh.*",
                                        "trunc.*"});
}

}  // namespace torch_ampdev::host

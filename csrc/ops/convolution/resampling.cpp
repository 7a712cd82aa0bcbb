// Upsampling and padding.
#include "ops/alerts.h"
#include "ops/checks.h"
#include "ops/layouts.h"
#include "ops/widen.h"

namespace torch_ampdev::ops {

AMPDEV_HOST_KERNELS(table) {
  // The CPU has no 16-bit kernel.
  table.add(cuda_rule,
            {"_upsample_bilinear2d_aa.*", "_upsample_bilinear2d_aa_backward.*",
             "_upsample_bicubic2d_aa.*", "_upsample_bicubic2d_aa_backward.*"},
            widen_to_float);
  // The CPU keeps the channels last.
  table.add(cuda_rule,
            {"reflection_pad2d.*", "reflection_pad3d.*", "replication_pad2d.*",
             "replication_pad3d.*", "pixel_shuffle", "pixel_unshuffle"},
            with_cuda_strides(row_major, 0, on_contiguous({"out"})));
  table.add(cuda_rule,
            {"reflection_pad2d_backward.*", "reflection_pad3d_backward.*",
             "replication_pad2d_backward.*", "replication_pad3d_backward.*"},
            with_cuda_strides(row_major, 0, on_contiguous({"grad_input"})));

  table.check(cuda_rule,
              {"upsample_bilinear2d.*", "_upsample_bilinear2d_aa.*", "_upsample_bicubic2d_aa.*"},
              lacks("upsample_bilinear2d_out_frame", is_integer));
  table.check(cuda_rule, {"upsample_bicubic2d.*"},
              lacks("upsample_bicubic2d_out_frame", is_integer));
  table.check(cuda_rule, {"_upsample_lanczos2d_aa.*"}, refuse_cpu_only_op);
  for (const auto& [op, kernel] :
       {std::pair{"upsample_linear1d_backward.*", "upsample_linear1d_backward_out_cuda"},
        {"upsample_bilinear2d_backward.*", "upsample_bilinear2d_backward_out_cuda"},
        {"upsample_bicubic2d_backward.*", "upsample_bicubic2d_backward_out_cuda"},
        {"upsample_trilinear3d_backward.*", "upsample_trilinear3d_backward_out_cuda"},
        {"reflection_pad1d_backward.*", "reflection_pad1d_backward_out_cuda"},
        {"reflection_pad3d_backward.*", "reflection_pad3d_backward_out_cuda"}}) {
    table.check(cuda_rule, {op}, alerts(kernel));
  }
  table.check(cuda_rule, {"_upsample_bilinear2d_aa_backward.*"},
              alerts_as_cuda("upsample_bilinear2d_aa_backward_out_cuda"));
  table.check(cuda_rule, {"_upsample_bicubic2d_aa_backward.*"},
              alerts_as_cuda("upsample_bicubic2d_aa_backward_out_cuda"));
  // F.pad goes round these kernels when asked for determinism, but only for a tensor on "cuda".
  if (!runtime::is_cuda_mode()) return;
  table.check(cuda_rule, {"replication_pad1d_backward.*"},
              alerts("replication_pad1d_backward_cuda"));
  table.check(cuda_rule, {"replication_pad2d_backward.*"},
              alerts("replication_pad2d_backward_cuda"));
  table.check(cuda_rule, {"replication_pad3d_backward.*"},
              alerts("replication_pad3d_backward_cuda"));
}

}  // namespace torch_ampdev::ops

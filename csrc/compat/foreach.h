#pragma once

#include <ATen/native/ForeachUtils.h>

namespace torch_ampdev::compat {

template <typename Lists>
concept MayMixDtypes =
    requires(Lists lists) { at::native::check_fast_path_restrictions(lists, {}, false, true); };

// Whether CUDA's fused Adam takes bf16 moments beside fp32 weights. Older releases do not.
inline constexpr bool kFusedAdamMixesDtypes = MayMixDtypes<std::vector<at::TensorList>>;

// Whether CUDA's fused optimizers take these lists.
template <typename Lists>
bool suit_fused_kernel(const Lists& lists, bool mixes_dtypes) {
  if constexpr (MayMixDtypes<Lists>) {
    return at::native::check_fast_path_restrictions(lists, {}, false, mixes_dtypes);
  } else {
    return at::native::check_fast_path_restrictions(lists);
  }
}

}  // namespace torch_ampdev::compat

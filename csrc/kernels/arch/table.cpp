#include "kernels/table.h"

#include <type_traits>

#include "kernels/exact/arch/exact_kernels.h"
#include "kernels/gemm/arch/gemm_blocking.h"

namespace torch_ampdev::kernels::AMPDEV_ISA {

// Declares each function with the signature of its entry in the table.
std::remove_pointer_t<decltype(KernelTable::gemm_packed)> gemm_packed;
std::remove_pointer_t<decltype(KernelTable::gemm_help)> gemm_help;
std::remove_pointer_t<decltype(KernelTable::gemm_few_rows)> gemm_few_rows;
std::remove_pointer_t<decltype(KernelTable::gemm_skinny)> gemm_skinny;
std::remove_pointer_t<decltype(KernelTable::gemm_prepack)> gemm_prepack;
std::remove_pointer_t<decltype(KernelTable::gemm_prepacked)> gemm_prepacked;
std::remove_pointer_t<decltype(KernelTable::gemm_scale_c)> gemm_scale_c;
std::remove_pointer_t<decltype(KernelTable::exact_gemm_block)> exact_gemm_block;
std::remove_pointer_t<decltype(KernelTable::indirect_gemm)> indirect_gemm;
std::remove_pointer_t<decltype(KernelTable::widen_box)> widen_box;
std::remove_pointer_t<decltype(KernelTable::narrow_box)> narrow_box;
extern const WinogradSteps winograd_steps;
std::remove_pointer_t<decltype(KernelTable::depthwise_output)> depthwise_output;
std::remove_pointer_t<decltype(KernelTable::depthwise_input)> depthwise_input;
std::remove_pointer_t<decltype(KernelTable::depthwise_weight)> depthwise_weight;
std::remove_pointer_t<decltype(KernelTable::max_pool_planes)> max_pool_planes;
std::remove_pointer_t<decltype(KernelTable::max_pool_planes_backward)> max_pool_planes_backward;
std::remove_pointer_t<decltype(KernelTable::normalize_channel)> normalize_channel;
std::remove_pointer_t<decltype(KernelTable::normalize_channel_backward)> normalize_channel_backward;
std::remove_pointer_t<decltype(KernelTable::sum_channel)> sum_channel;
std::remove_pointer_t<decltype(KernelTable::cast)> cast;
std::remove_pointer_t<decltype(KernelTable::transpose_16_bits)> transpose_16_bits;
std::remove_pointer_t<decltype(KernelTable::evaluate)> evaluate;
std::remove_pointer_t<decltype(KernelTable::fused_adam)> fused_adam;
std::remove_pointer_t<decltype(KernelTable::log_softmax)> log_softmax;
std::remove_pointer_t<decltype(KernelTable::scaled_cast)> scaled_cast;
std::remove_pointer_t<decltype(KernelTable::measure)> measure;
std::remove_pointer_t<decltype(KernelTable::adam_update)> adam_update;
std::remove_pointer_t<decltype(KernelTable::value_range)> value_range;
std::remove_pointer_t<decltype(KernelTable::all_finite)> all_finite;
std::remove_pointer_t<decltype(KernelTable::scale_and_find_non_finite)> scale_and_find_non_finite;
std::remove_pointer_t<decltype(KernelTable::draw_words)> draw_words;
std::remove_pointer_t<decltype(KernelTable::draw_floats)> draw_floats;
std::remove_pointer_t<decltype(KernelTable::draw_mask)> draw_mask;
std::remove_pointer_t<decltype(KernelTable::masked_scale)> masked_scale;
std::remove_pointer_t<decltype(KernelTable::scan)> scan;
std::remove_pointer_t<decltype(KernelTable::scatter_add)> scatter_add;
std::remove_pointer_t<decltype(KernelTable::sample_backward)> sample_backward;
std::remove_pointer_t<decltype(KernelTable::gelu)> gelu;
std::remove_pointer_t<decltype(KernelTable::normalize_row)> normalize_row;
std::remove_pointer_t<decltype(KernelTable::normalize_row_backward)> normalize_row_backward;
std::remove_pointer_t<decltype(KernelTable::cell)> cell;
std::remove_pointer_t<decltype(KernelTable::cell_backward)> cell_backward;
std::remove_pointer_t<decltype(KernelTable::attend)> attend;
std::remove_pointer_t<decltype(KernelTable::attention_output_dots)> attention_output_dots;
std::remove_pointer_t<decltype(KernelTable::attend_backward)> attend_backward;

// Nothing in arch/ may have a dynamic initialiser, which would run on every CPU at load time.
constinit const KernelTable kernel_table = {
    .gemm_blocking = kGemmBlocking,
    .gemm_packed = gemm_packed,
    .gemm_help = gemm_help,
    .gemm_few_rows = gemm_few_rows,
    .gemm_skinny = gemm_skinny,
    .prepacked_columns = kPrepackedColumns,
    .gemm_prepack = gemm_prepack,
    .gemm_prepacked = gemm_prepacked,
    .gemm_scale_c = gemm_scale_c,
    .exact_gemm_block = exact_gemm_block,
    .indirect_panel_columns = kIndirectPanelColumns,
    .indirect_gemm = indirect_gemm,
    .widen_box = widen_box,
    .narrow_box = narrow_box,
    .winograd = &winograd_steps,
    .depthwise_output = depthwise_output,
    .depthwise_input = depthwise_input,
    .depthwise_weight = depthwise_weight,
    .max_pool_planes = max_pool_planes,
    .max_pool_planes_backward = max_pool_planes_backward,
    .normalize_channel = normalize_channel,
    .normalize_channel_backward = normalize_channel_backward,
    .sum_channel = sum_channel,
    .cast = cast,
    .transpose_16_bits = transpose_16_bits,
    .evaluate = evaluate,
    .fused_adam = fused_adam,
    .log_softmax = log_softmax,
    .scaled_cast = scaled_cast,
    .measure = measure,
    .adam_update = adam_update,
    .value_range = value_range,
    .all_finite = all_finite,
    .scale_and_find_non_finite = scale_and_find_non_finite,
    .draw_words = draw_words,
    .draw_floats = draw_floats,
    .draw_mask = draw_mask,
    .masked_scale = masked_scale,
    .exact_ops = &exact_ops::kKernels,
    .scan = scan,
    .scatter_add = scatter_add,
    .sample_backward = sample_backward,
    .gelu = gelu,
    .normalize_row = normalize_row,
    .normalize_row_backward = normalize_row_backward,
    .cell = cell,
    .cell_backward = cell_backward,
    .attend = attend,
    .attention_output_dots = attention_output_dots,
    .attend_backward = attend_backward,
};

}  // namespace torch_ampdev::kernels::AMPDEV_ISA

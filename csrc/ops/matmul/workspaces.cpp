// cuBLAS keeps a workspace for each thread and stream, and copies the matrices that it cannot read.
#include "ops/workspaces.h"

#include <c10/util/env.h>

#include <charconv>

#include "ampdrv/models.h"

namespace torch_ampdev::ops {
namespace {

// Takes a whole number off the front. Larger ones than these would not fit any card.
std::optional<int64_t> take_count(std::string_view& text) {
  uint32_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || count >= 1 << 26) return std::nullopt;
  text.remove_prefix(end - text.data());
  return count;
}

// The setting is a list of ":KiB:count", among which torch skips all else.
std::optional<int64_t> configured_cublas_bytes() {
  const std::optional<std::string> setting = c10::utils::get_env("CUBLAS_WORKSPACE_CONFIG");
  if (!setting) return std::nullopt;
  std::optional<int64_t> total;
  for (std::string_view rest = *setting; rest.find(':') != rest.npos;) {
    rest.remove_prefix(rest.find(':') + 1);
    const std::optional<int64_t> size = take_count(rest);
    if (!size || !rest.starts_with(':')) continue;
    rest.remove_prefix(1);
    if (const auto count = take_count(rest)) {
      total = std::min(total.value_or(0) + *size * *count * kKiB, int64_t{1} << 60);
    }
  }
  if (!total) {
    TORCH_WARN("Could not parse CUBLAS_WORKSPACE_CONFIG, using default workspace size. It is '",
               *setting, "', where the form is :KIB:COUNT, as in :4096:8.");
  }
  return total;
}

size_t cublas_bytes() {
  const int major = ampdrv::current_model().major;
  return configured_cublas_bytes().value_or(major >= 9 ? 32 * kMiB : 8 * kMiB + 128 * kKiB);
}

size_t cublas_lt_bytes() {
  if (c10::utils::check_env("TORCH_CUBLASLT_UNIFIED_WORKSPACE") == true) return 0;
  const std::string setting = c10::utils::get_env("CUBLASLT_WORKSPACE_SIZE").value_or("1024");
  std::string_view text = setting;
  if (const auto size = take_count(text)) return *size * kKiB;
  TORCH_WARN("invalid CUBLASLT_WORKSPACE_SIZE, using default workspace size of 1024 KiB. It is '",
             setting, "', where it must be a number of KiB.");
  return kMiB;
}

void use_cublas_lt(c10::Device device) {
  use_cublas(device);
  runtime::keep_blas_workspace(device, runtime::BlasLibrary::cublas_lt, &cublas_lt_bytes);
}

// cuBLAS takes rows or columns that are dense and do not overlap.
bool can_cublas_read(const Tensor& matrices) {
  const auto is_major = [&](int64_t inner, int64_t outer) {
    return (matrices.stride(inner) == 1 || matrices.size(inner) == 1) &&
           (matrices.stride(outer) >= matrices.size(inner) || matrices.size(outer) == 1);
  };
  return matrices.is_contiguous() || matrices.dim() < 2 || is_major(-1, -2) || is_major(-2, -1);
}

void charge_product(const Footprint& call, const Tensor& left, const Tensor& right,
                    void (*use_library)(c10::Device)) {
  call.charge_results();
  if (left.numel() == 0 || right.numel() == 0) return;
  const auto readable = [&](const Tensor& x) { return call.copy_if(!can_cublas_read(x), x); };
  const Workspace copies[] = {readable(call.result()), readable(left), readable(right)};
  use_library(call.device);
}

void product_workspace(const Footprint& call, const Tensor& left, const Tensor& right) {
  charge_product(call, left, right, use_cublas);
}

void added_product_workspace(const Footprint& call, const Tensor&, const Tensor& left,
                             const Tensor& right) {
  charge_product(call, left, right, use_cublas);
}

// cuBLASLt adds a bias as it writes the product.
void addmm_workspace(const Footprint& call, const Tensor& bias, const Tensor& left,
                     const Tensor& right) {
  const bool is_fused = bias.dim() == 1 && bias.size(0) == right.size(1) && bias.is_contiguous() &&
                        right.size(0) > 1 && right.size(1) > 1 && bias.is_floating_point() &&
                        call["beta"].toScalar().equal(1);
  charge_product(call, left, right, is_fused ? use_cublas_lt : use_cublas);
}

void lt_product_workspace(const Footprint& call, const Tensor& left, const Tensor& right) {
  charge_product(call, left, right, use_cublas_lt);
}

[[gnu::flatten]] bool is_cublas_ready(const bridge::Arguments& call) {
  return are_all(call, [](const Tensor& x) { return can_cublas_read(x); }) &&
         runtime::has_blas_workspace(call.values[0].toTensor().device(),
                                     runtime::BlasLibrary::cublas);
}

bool is_addmm_ready(const bridge::Arguments& call) {
  const Tensor& bias = call.values[0].toTensor();
  return is_cublas_ready(call) &&
         (bias.dim() != 1 ||
          runtime::has_blas_workspace(bias.device(), runtime::BlasLibrary::cublas_lt));
}

}  // namespace

void use_cublas(c10::Device device) {
  runtime::keep_blas_workspace(device, runtime::BlasLibrary::cublas, &cublas_bytes);
}

AMPDEV_WORKSPACES(table) {
  table.add({"mm.*", "bmm.*", "dot", "vdot"}, product_workspace, is_cublas_ready);
  table.add({"baddbmm.*", "addmv.*"}, added_product_workspace, is_cublas_ready);
  table.add({"addmm.*"}, addmm_workspace, is_addmm_ready);
  table.add({"_scaled_mm.*", "_scaled_mm_v2.*", "_int_mm.*"}, lt_product_workspace);
}

}  // namespace torch_ampdev::ops

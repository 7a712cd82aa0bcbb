"""The results of ops whose meta function is missing, or lays them out unlike the device's kernel.

A rule gets the call and its arguments as meta tensors. test/shapes_only/inside/test_results.py
compares the rules, and the meta functions, with the kernels.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from torch_ampdev._native import device_type
from torch_ampdev.shapes_only.calls import Call

Arguments = dict[str, Any]
Rule = Callable[[Call, Arguments], Any]

_RULES: dict[str, Rule] = {}
_PADS = ("reflection", "replication")


def rule_for(call: Call) -> Rule | None:
    return None if call.op.outs else _RULES.get(call.op.family)


def _rule(*families: str) -> Callable[[Rule], Rule]:
    def add(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(families, rule))
        return rule

    return add


def on_meta(shape: Any, dtype: torch.dtype = torch.int64) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def _row_major(like: Tensor) -> Tensor:
    return on_meta(like.shape, like.dtype)


def in_storage_of(count: int, like: Tensor) -> Tensor:
    """A row-major result that its kernel has shrunk from `count` elements."""
    return on_meta(max(count, like.numel()), like.dtype)[: like.numel()].view(like.shape)


def _in_suggested_format(like: Tensor) -> Tensor:
    return torch.empty_like(like, memory_format=suggest_memory_format(like))


def _wide(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def _if_wanted(results: list[Tensor | None], wanted: list[bool]) -> list[Tensor | None]:
    return [
        result if is_wanted else None for result, is_wanted in zip(results, wanted, strict=True)
    ]


def is_cuda(call: Call) -> bool:
    return device_type == "cuda" and call.launch.device.type == "cuda"


# Attention


def _word() -> Tensor:
    return on_meta((), torch.int64)


def _attention_output(given: Arguments) -> Tensor:
    query, width = given["query"], given["value"].shape[3]
    if query.shape[3] == width:
        return torch.empty_like(query)
    order = sorted(range(4), key=query.stride, reverse=True)
    return torch.empty_permuted((*query.shape[:3], width), order, dtype=query.dtype, device="meta")


def _with_heads_inside(shape: Any, dtype: torch.dtype) -> Tensor:
    return on_meta((shape[0], shape[2], shape[1], shape[3]), dtype).transpose(1, 2)


@_rule(
    "_scaled_dot_product_flash_attention",
    "_scaled_dot_product_cudnn_attention",
    "_scaled_dot_product_fused_attention_overrideable",
)
def _attention(call: Call, given: Arguments) -> Any:
    query, key = given["query"], given["key"]
    log_sums = on_meta(query.shape[:3], torch.float32)
    rest = [_word(), _word(), None]
    if "flash" in call.op.family:
        rest = [on_meta(2, torch.uint64), on_meta((), torch.uint64), on_meta(0, query.dtype)]
    elif "cudnn" in call.op.family:
        log_sums = log_sums.unsqueeze(-1)
    return _attention_output(given), log_sums, None, None, query.shape[2], key.shape[2], *rest


@_rule(
    "_scaled_dot_product_flash_attention_backward",
    "_scaled_dot_product_cudnn_attention_backward",
    "_scaled_dot_product_fused_attention_overrideable_backward",
)
def _attention_backward(call: Call, given: Arguments) -> Any:
    gradients: list[Any] = [torch.empty_like(given[name]) for name in ("query", "key", "value")]
    if "grad_input_mask" in given:
        is_wanted = given["attn_bias"] is not None and given["grad_input_mask"][3]
        gradients.append(torch.empty_like(given["attn_bias"]) if is_wanted else None)
    return gradients


@_rule("_scaled_dot_product_efficient_attention")
def _efficient_attention(call: Call, given: Arguments) -> Any:
    query = given["query"]
    batch, heads, queries, _ = query.shape
    saved_rows = -(-queries // 32) * 32 if given["compute_log_sumexp"] else 0
    output = _with_heads_inside((batch, heads, queries, given["value"].shape[3]), query.dtype)
    return output, on_meta((batch, heads, saved_rows), torch.float32), _word(), _word()


@_rule("_scaled_dot_product_efficient_attention_backward")
def _efficient_attention_backward(call: Call, given: Arguments) -> Any:
    query, key, value, bias = (given[name] for name in ("query", "key", "value", "attn_bias"))
    of_bias = None
    if bias is not None and given["grad_input_mask"][3]:
        keys = key.shape[2]
        of_bias = on_meta((*query.shape[:3], -(-keys // 16) * 16), bias.dtype)[..., :keys]
    return *(_with_heads_inside(x.shape, x.dtype) for x in (query, key, value)), of_bias


@_rule("_efficient_attention_backward")
def _efficient_kernels_backward(call: Call, given: Arguments) -> Any:
    gradients = [torch.empty_like(given[name]) for name in ("query", "key", "value")]
    return *gradients, torch.empty_like(given["bias"]) if given["bias_requires_grad"] else None


# Convolution


def _convolution_result(call: Call, given: Arguments, shape: Any) -> Tensor:
    if is_cuda(call):
        layout = call.launch.convolution_format()
    elif (layout := suggest_memory_format(given["input"])) == torch.contiguous_format:
        layout = suggest_memory_format(given["weight"])
    # One in a single dimension runs as one in two.
    sizes = (*shape[:2], 1, shape[2]) if len(shape) == 3 else shape
    result = torch.empty(sizes, dtype=given["input"].dtype, device="meta", memory_format=layout)
    return result.squeeze(2) if len(shape) == 3 else result


@_rule("convolution", "_convolution")
def _convolution(call: Call, given: Arguments) -> Any:
    shared = list(given.values())[:9]
    return _convolution_result(call, given, torch.ops.aten.convolution.default(*shared).shape)


@_rule("convolution_backward")
def _convolution_backward(call: Call, given: Arguments) -> Any:
    upstream = given["grad_output"]
    gradients = [
        _convolution_result(call, given, given[name].shape) for name in ("input", "weight")
    ]
    return _if_wanted(
        [*gradients, on_meta(upstream.shape[1], upstream.dtype)], given["output_mask"]
    )


# Norms


def _row_statistics(given: Arguments) -> Tensor:
    input, dims = given["input"], len(given["normalized_shape"])
    if list(input.shape[-dims:]) != given["normalized_shape"]:
        raise RuntimeError(
            f"Given normalized_shape={given['normalized_shape']}, expected an input that ends in "
            f"those sizes, but got input of size{list(input.shape)}"
        )
    return on_meta((*input.shape[:-dims], *[1] * dims), _wide(input.dtype))


@_rule("native_layer_norm")
def _layer_norm(call: Call, given: Arguments) -> Any:
    return _row_major(given["input"]), _row_statistics(given), _row_statistics(given)


@_rule("_fused_rms_norm")
def _rms_norm(call: Call, given: Arguments) -> Any:
    return _row_major(given["input"]), _row_statistics(given)


@_rule("native_layer_norm_backward", "_fused_rms_norm_backward")
def _row_norm_backward(call: Call, given: Arguments) -> Any:
    inputs = [given[name] for name in ("input", "weight", "bias") if name in given]
    return _if_wanted([x if x is None else _row_major(x) for x in inputs], given["output_mask"])


def _batch_norm_result(input: Tensor) -> Tensor:
    for layout in (torch.contiguous_format, torch.channels_last, torch.channels_last_3d):
        if input.is_contiguous(memory_format=layout):
            return torch.empty_like(input, memory_format=layout)
    return _in_suggested_format(input)


@_rule("native_batch_norm", "_native_batch_norm_legit", "_batch_norm_with_update")
def _batch_norm(call: Call, given: Arguments) -> Any:
    input = given["input"]
    statistics = on_meta(input.shape[1], _wide(input.dtype))
    results = [_batch_norm_result(input), statistics, statistics, on_meta(0, torch.uint8)]
    return results[: call.op.result_count]


@_rule("native_batch_norm_backward", "batch_norm_backward")
def _batch_norm_backward(call: Call, given: Arguments) -> Any:
    input, weight = given["input"], given["weight"]
    of_parameter = on_meta(input.shape[1], _wide(input.dtype) if weight is None else weight.dtype)
    gradients: list[Any] = [_in_suggested_format(input), of_parameter, of_parameter]
    return _if_wanted(gradients, given["output_mask"])


def _group_norm_result(call: Call, input: Tensor) -> Tensor:
    return _row_major(input) if is_cuda(call) else _in_suggested_format(input)


@_rule("native_group_norm")
def _group_norm(call: Call, given: Arguments) -> Any:
    input, weight = given["input"], given["weight"]
    statistics = on_meta((given["N"], given["group"]), (input if weight is None else weight).dtype)
    return _group_norm_result(call, input), statistics, statistics


@_rule("native_group_norm_backward")
def _group_norm_backward(call: Call, given: Arguments) -> Any:
    of_parameter = None if given["weight"] is None else _row_major(given["weight"])
    gradients = [_group_norm_result(call, given["input"]), of_parameter, of_parameter]
    return _if_wanted(gradients, given["output_mask"])


# Dropout


@_rule("native_dropout")
def _dropout(call: Call, given: Arguments) -> Any:
    return torch.empty_like(given["input"]), torch.empty_like(given["input"], dtype=torch.bool)


@_rule("native_dropout_backward")
def _dropout_backward(call: Call, given: Arguments) -> Any:
    return _in_suggested_format(given["grad_output"])


# Others


@_rule("mse_loss", "smooth_l1_loss", "binary_cross_entropy")
def _loss(call: Call, given: Arguments) -> Any:
    """The reduced loss keeps the storage that was made for every element's."""
    losses = given["self"] - given["target"]
    return losses.as_strided((), ()) if given["reduction"] and losses.numel() else losses


@_rule("col2im")
def _fold(call: Call, given: Arguments) -> Any:
    """The result begins as large as the columns, unless it is cast from fp32."""
    columns, images = given["self"], call.op.overload(*given.values())
    return in_storage_of(columns.numel() if columns.itemsize > 2 else 0, images)


@_rule(
    *(f"{kind}_pad{dims}d{end}" for kind in _PADS for dims in (2, 3) for end in ("", "_backward")),
    "pixel_shuffle",
    "pixel_unshuffle",
    "max_unpool2d",
)
def _resampling(call: Call, given: Arguments) -> Any:
    """CUDA's results are row-major, where the CPU's follow the input."""
    layout = torch.contiguous_format if is_cuda(call) else suggest_memory_format(given["self"])
    return torch.empty_like(call.op.overload(*given.values()), memory_format=layout)


@_rule("nonzero_static")
def _nonzero_static(call: Call, given: Arguments) -> Any:
    shape = (given["size"], given["self"].dim())
    return on_meta(shape[::-1], torch.int64).t() if is_cuda(call) else on_meta(shape, torch.int64)


@_rule("linalg_eig")
def _eig(call: Call, given: Arguments) -> Any:
    roots, vectors = call.op.overload(given["self"])
    return roots, _right_vectors(call, vectors)


def _right_vectors(call: Call, like: Tensor) -> Tensor:
    return _row_major(like) if is_cuda(call) else _row_major(like.mT).mT


@_rule("_linalg_svd")
def _svd(call: Call, given: Arguments) -> Any:
    left, singular, right = call.op.overload(
        given["A"], given["full_matrices"], given["compute_uv"]
    )
    if given["compute_uv"]:
        right = _right_vectors(call, right)
    return left, singular, right


@_rule(
    "mse_loss_backward",
    "smooth_l1_loss_backward",
    "glu_backward",
    "_logcumsumexp",
    "fractional_max_pool3d_backward",
    "multi_margin_loss_backward",
    "multilabel_margin_loss_backward",
)
def _row_major_like_self(call: Call, given: Arguments) -> Any:
    return _row_major(given["self"])


@_rule("_ctc_loss_backward")
def _ctc_loss_backward(call: Call, given: Arguments) -> Any:
    return _row_major(given["log_probs"])


@_rule("channel_shuffle")
def _in_format_of_self(call: Call, given: Arguments) -> Any:
    return _in_suggested_format(given["self"])


@_rule("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(call: Call, given: Arguments) -> Any:
    weight, indices, offsets = given["weight"], given["indices"], given["offsets"]
    is_sum, is_max = given["mode"] == 0, given["mode"] == 2
    bags = len(offsets) - given["include_last_offset"]
    dtype = torch.promote_types(indices.dtype, offsets.dtype)
    factors = given["per_sample_weights"]
    is_plain_sum = (
        is_sum
        and weight.dtype != torch.float64
        and weight.stride(1) == 1
        and given["padding_idx"] < 0
        and (factors is None or factors.stride(0) == 1)
    )
    counts = len(offsets) if is_sum and call.op.family.endswith("only") else bags
    return (
        on_meta((bags, weight.shape[1]), weight.dtype),
        on_meta(0, dtype) if is_plain_sum else on_meta(len(indices) + 1, dtype)[:-1],
        in_storage_of(len(offsets), on_meta(counts, dtype)),
        on_meta((bags, weight.shape[1]) if is_max else counts, dtype),
    )


@_rule("equal")
def _equal(call: Call, given: Arguments) -> Any:
    """So a check that two tensors agree passes."""
    return given["self"].shape == given["other"].shape

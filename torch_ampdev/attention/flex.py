"""Compiled `flex_attention`, in memory that is linear in the length.

torch's eager form holds every score, and reads only the mask's function. The compiled one, like
Inductor's kernel, takes a few queries at a time and obeys the mask's lists of blocks.
"""

import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from torch_ampdev._native import device_type

# A step costs about a millisecond beyond its arithmetic, and holds several fp32 copies of these.
_SCORES_A_STEP = 2**16
_FEWEST_QUERIES_A_STEP = 16


def admit_device(module: ModuleType) -> None:
    """torch has a list of the device types that may call `flex_attention`."""
    validate = module._validate_device

    def validate_device(query: Tensor, key: Tensor, value: Tensor) -> None:
        if query.device.type != device_type:
            validate(query, key, value)

    vars(module)["_validate_device"] = validate_device


def register_autocast(module: ModuleType) -> None:
    dispatch_key = torch._C._dispatch_key_parse("AutocastPrivateUse1")
    if dispatch_key in module.flex_attention.py_kernels:  # Newer releases have their own.
        return

    @module.flex_attention.py_impl(dispatch_key)
    def autocast(query: Tensor, key: Tensor, value: Tensor, *args: Any) -> Any:
        inputs = _as_autocast_gives(query, key, value)
        with torch.autocast(device_type, enabled=False):
            return module.flex_attention(*inputs, *args)


def _as_autocast_gives(*inputs: Tensor) -> list[Tensor]:
    if not torch.is_autocast_enabled(device_type) or inputs[0].dtype == torch.float64:
        return list(inputs)
    return [tensor.to(torch.get_autocast_dtype(device_type)) for tensor in inputs]


def attend_in_steps(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Tensor],
    block_mask: tuple[Any, ...],
    scale: float,
    kernel_options: dict[str, Any],
    score_buffers: tuple[Any, ...] = (),
    mask_buffers: tuple[Any, ...] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    """Stands for the op `higher_order.flex_attention` in a traced graph."""
    from torch._higher_order_ops.flex_attention import _permute_strides

    query, key, value = _as_autocast_gives(query, key, value)
    if min(query.size(-1), value.size(-1)) < 16:
        raise NotImplementedError(
            "NYI: embedding dimension of the query, key, and value must be at least 16 but got "
            f"E={query.size(-1)} and Ev={value.size(-1)}"
        )
    batch, heads, queries, _ = query.shape
    keys = key.size(2)
    wide = torch.promote_types(query.dtype, torch.float32)
    step = functools.partial(
        _attend,
        key=key.to(wide),
        value=value.to(wide),
        scale=scale,
        modify=_over_all_scores(score_mod, 1, score_buffers),
        mask=_BlockMask(block_mask, mask_buffers, keys),
    )
    size = max(_FEWEST_QUERIES_A_STEP, _SCORES_A_STEP // max(batch * heads * keys, 1))
    positions = torch.arange(queries, device=query.device)
    with torch.autocast(device_type, enabled=False):
        steps = [
            checkpoint(step, *part, use_reentrant=False, preserve_rng_state=False)
            for part in zip(query.split(size, 2), positions.split(size), strict=True)
        ]
    output, log_sums, largest = (torch.cat(parts, 2) for parts in zip(*steps, strict=True))
    unit = 1 if kernel_options.get("BACKEND") == "FLASH" else math.log(2)
    return _permute_strides(output, query.stride()), log_sums / unit, largest / unit


def _over_all_scores(
    function: Callable[..., Tensor], scores: int, buffers: tuple[Any, ...]
) -> Callable[..., Tensor]:
    """A function of one score's position, made to take a vector for each of the four indices."""
    from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
    from torch.nn.attention.flex_attention import _vmap_for_bhqkv

    mapped = _vmap_for_bhqkv(function, prefix=(0,) * scores, suffix=(None,) * len(buffers))

    def call(*args: Tensor) -> Tensor:
        with TransformGetItemToIndex():
            return mapped(*args, *buffers)

    return call


class _BlockMask:
    """A full block is seen whole, a partial one where the function says, and any other not."""

    def __init__(self, fields: tuple[Any, ...], buffers: tuple[Any, ...], keys: int) -> None:
        _, _, counts, indices, full_counts, full_indices, *_, height, width, function = fields
        self._height, self._width = height, width
        self._function = _over_all_scores(function, 0, buffers)
        columns = -(-keys // width)
        self._partial = self._as_grid(counts, indices, columns)
        self._full = torch.zeros_like(self._partial)
        if full_counts is not None:
            self._full = self._as_grid(full_counts, full_indices, columns)

    @staticmethod
    def _as_grid(counts: Tensor, indices: Tensor, columns: int) -> Tensor:
        is_listed = torch.arange(indices.size(-1), device=indices.device) < counts.unsqueeze(-1)
        places = indices.where(is_listed, columns).clamp(max=columns).long()
        return is_listed.new_zeros(*counts.shape, columns + 1).scatter_(-1, places, True)

    def __call__(self, batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        rows, columns = query // self._height, key // self._width
        full, partial = (
            grid.index_select(-2, rows).index_select(-1, columns)
            for grid in (self._full, self._partial)
        )
        return full | (partial & self._function(batch, head, query, key))


def _attend(
    query: Tensor,
    positions: Tensor,
    *,
    key: Tensor,
    value: Tensor,
    scale: float,
    modify: Callable[..., Tensor],
    mask: _BlockMask,
) -> tuple[Tensor, Tensor, Tensor]:
    batch, heads, queries, _ = query.shape

    def times(rows: Tensor, matrices: Tensor) -> Tensor:
        """Each key head takes the rows of its whole group, so no key is repeated."""
        grouped = rows.reshape(batch, key.size(1), -1, rows.size(-1))
        return (grouped @ matrices).view(batch, heads, queries, -1)

    batches, all_heads, keys = (
        torch.arange(size, device=query.device) for size in (batch, heads, key.size(2))
    )
    indices = batches, all_heads, positions, keys
    is_seen = mask(*indices)
    # Masked first too, so that a hidden score gets no gradient even if its function gives NaN.
    scores = (times(query.to(key.dtype), key.mT) * scale).where(is_seen, 0)
    scores = modify(scores, *indices).to(key.dtype).where(is_seen, -math.inf)
    largest = scores.detach().amax(-1, keepdim=True)
    is_blind = largest == -math.inf
    weights = (scores - largest.masked_fill(is_blind, 0)).exp()
    total = weights.sum(-1, keepdim=True).masked_fill(is_blind, 1)
    output = (times(weights, value) / total).to(query.dtype)
    return output, (largest + total.log()).squeeze(-1), largest.squeeze(-1)

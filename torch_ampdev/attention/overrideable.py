"""The op that stands for flash attention and cuDNN's here lacks two things that theirs have."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from torch_ampdev._native import device_type

_FORWARD = torch.ops.aten._scaled_dot_product_fused_attention_overrideable
_BACKWARD = torch.ops.aten._scaled_dot_product_fused_attention_overrideable_backward


def register_flop_formulas(counter: ModuleType) -> None:
    def of_first_shapes(count: int, formula: Callable[..., int]) -> Callable[..., int]:
        def of_call(*args: Any, **_: Any) -> int:
            *upstream, query, key, value = (tensor.shape for tensor in args[:count])
            if args[0].device.type != device_type:
                return 0  # As without a formula. Other plugins use this op too.
            # Older formulas refuse grouped heads.
            return formula(*upstream, query, *((*query[:2], *x[2:]) for x in (key, value)))

        return of_call

    for op, formula in (
        (_FORWARD, of_first_shapes(3, counter.sdpa_flop_count)),
        (_BACKWARD, of_first_shapes(4, counter.sdpa_backward_flop_count)),
    ):
        if op not in counter.flop_registry:
            counter.register_flop_formula(op, get_raw=True)(formula)


def register_batching_rule() -> None:
    """vmap's own loop serves the backward op, but takes no op that returns numbers."""
    if not _FORWARD.default.has_kernel_for_dispatch_key(torch._C.DispatchKey.FuncTorchBatched):
        torch.library.register_vmap(_FORWARD.default, _attend_to_each)


def _attend_to_each(info: Any, dims: tuple[int | None, ...], *args: Any, **kwargs: Any) -> Any:
    dropout = args[4] if len(args) > 4 else 0
    if dropout > 0 and info.randomness != "different":
        raise RuntimeError('vmap: dropout in fused attention needs randomness="different"')

    def sample(index: int) -> list[Any]:
        return [x if d is None else x.select(d, index) for x, d in zip(args, dims, strict=True)]

    each = zip(*(_FORWARD(*sample(i), **kwargs) for i in range(info.batch_size)), strict=True)
    results = tuple(torch.stack(x) if torch.is_tensor(x[0]) else x[0] for x in each)
    return results, tuple(0 if torch.is_tensor(x) else None for x in results)

"""Under "ampdev" one op stands for flash attention and cuDNN's. It needs what theirs have."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from torch_ampdev._native import device_type

_FORWARD = torch.ops.aten._scaled_dot_product_fused_attention_overrideable


def register_flop_formulas(counter: ModuleType) -> None:
    """Dropout takes a call to the other two ops, whose older formulas refuse grouped heads."""

    def register(op: Any, count: int, formula: Callable[..., int]) -> None:
        stock = counter.flop_registry.get(op)

        def of_call(*args: Any, **kwargs: Any) -> int:
            if not torch.is_tensor(args[0]) or args[0].device.type != device_type:
                return stock(*args, **kwargs) if stock else 0
            *upstream, query, key, value = (tensor.shape for tensor in args[:count])
            return formula(*upstream, query, *((*query[:2], *x[2:]) for x in (key, value)))

        counter.flop_registry[op] = of_call

    for name in ("fused_attention_overrideable", "flash_attention", "cudnn_attention"):
        op = f"_scaled_dot_product_{name}"
        register(getattr(torch.ops.aten, op), 3, counter.sdpa_flop_count)
        register(getattr(torch.ops.aten, f"{op}_backward"), 4, counter.sdpa_backward_flop_count)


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

"""Other libraries' kernels, which are no launches of the bridge's."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from torch_ampdev._native import _C
from torch_ampdev.shapes_only import values


def is_worth_running(tensors: list[torch.Tensor]) -> bool:
    return not any(
        _C.values_of(tensor) == values.UNKNOWN
        or values.is_large(_C.storage_bytes(tensor), tensor.dtype)
        for tensor in tensors
    )


def skip_op(op: Any, arguments: tuple[Any, ...], device: torch.device) -> Any:
    """Unknown results, with the layouts that the op's fake function gives."""

    def allocate(like: torch.Tensor) -> torch.Tensor:
        result = torch.empty_like(like, device=device)
        values.forget(result, is_overwritten=False)
        return result

    for declared, argument in zip(op._schema.arguments, arguments, strict=False):
        if declared.is_write and argument is not None:
            values.forget(argument, is_overwritten=False)
    if not op._schema.returns:
        return None
    fakes = tree_map_only(torch.Tensor, lambda x: torch.empty_like(x, device="meta"), arguments)
    return tree_map_only(torch.Tensor, allocate, op(*fakes))


def launch_kernel(tensors: list[torch.Tensor], run: Callable[..., None], *arguments: Any) -> None:
    """For a kernel that is given pointers, as Triton's are. Nothing says which it writes."""
    known = max(map(_C.values_of, tensors), default=values.KNOWN)
    is_skipped = not is_worth_running(tensors)
    # New memory is zeros in this mode, so other integers, such as labels, are taken for inputs.
    outputs = [tensor for tensor in tensors if _may_be_output(tensor)]
    if not is_skipped:
        run(*arguments)
    for tensor in outputs:
        _C.set_values(tensor, values.UNKNOWN if is_skipped else known)


def _may_be_output(tensor: torch.Tensor) -> bool:
    if values.is_inexact(tensor.dtype) or not values.are_at_hand(tensor):
        return True
    return not tensor.detach().cpu().count_nonzero()

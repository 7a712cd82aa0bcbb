"""Kernels that are given pointers, as Triton's are. Nothing says which tensors they write."""

from collections.abc import Callable
from typing import Any

import torch

from torch_ampdev._native import _C
from torch_ampdev.shapes_only import values


def launch_kernel(tensors: list[torch.Tensor], run: Callable[..., None], *arguments: Any) -> None:
    """Run the kernel if its tensors are small and known. Otherwise its outputs become unknown."""
    known = max(map(_C.values_of, tensors), default=values.KNOWN)
    is_skipped = known == values.UNKNOWN or any(
        values.is_large(_C.storage_bytes(tensor), tensor.dtype) for tensor in tensors
    )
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

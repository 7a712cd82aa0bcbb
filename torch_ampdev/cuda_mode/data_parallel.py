"""The copies between devices that `nn.DataParallel` and `torch.cuda.comm` make."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_ampdev._compat.patching import provide


def install() -> None:
    provide(
        torch._C,
        _broadcast=_broadcast,
        _broadcast_out=lambda tensor, outs: [out.copy_(tensor) for out in outs],
        _broadcast_coalesced=_broadcast_coalesced,
        _scatter=_scatter,
        _scatter_out=_scatter_out,
        _gather=_gather,
        _gather_out=lambda tensors, out, dim: out.copy_(_gather(tensors, dim, out.get_device())),
    )


def _move(tensor: Tensor, index: int) -> Tensor:
    return tensor.cpu() if index < 0 else tensor.cuda(index)


def _broadcast(tensor: Tensor, devices: Sequence[int]) -> list[Tensor]:
    return [_move(tensor, index) for index in devices]


def _broadcast_coalesced(
    tensors: Sequence[Tensor], devices: Sequence[int], buffer_size: int
) -> list[list[Tensor]]:
    if any(tensor.get_device() != devices[0] for tensor in tensors):
        raise RuntimeError(f"All tensors must be on devices[0]: {devices[0]}")
    return [[_move(tensor, index) for tensor in tensors] for index in devices]


def _scatter(
    tensor: Tensor, devices: Sequence[int], sizes: Sequence[int] | None, dim: int, streams: Any
) -> list[Tensor]:
    chunks = tensor.chunk(len(devices), dim) if sizes is None else tensor.split(list(sizes), dim)
    return [_move(chunk, index) for chunk, index in zip(chunks, devices, strict=sizes is not None)]


def _scatter_out(tensor: Tensor, outs: Sequence[Tensor], dim: int, streams: Any) -> list[Tensor]:
    chunks = tensor.split([out.size(dim) for out in outs], dim)
    return [out.copy_(chunk) for out, chunk in zip(outs, chunks, strict=True)]


def _gather(tensors: Sequence[Tensor], dim: int, destination: int) -> Tensor:
    return torch.cat([_move(tensor, destination) for tensor in tensors], dim)

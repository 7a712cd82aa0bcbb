"""`torch.cuda.nccl`: collectives among the devices of one process, with one tensor on each."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_ampdev._compat.patching import provide

# In the order of ncclRedOp_t.
_REDUCTIONS: tuple[Callable[[Tensor, Tensor], Tensor], ...] = (
    torch.add,
    torch.mul,
    torch.maximum,
    torch.minimum,
)
_ID_BYTES = 128


def install() -> None:
    provide(
        torch._C,
        _nccl_all_reduce=_all_reduce,
        _nccl_reduce=_reduce,
        _nccl_broadcast=_broadcast,
        _nccl_all_gather=_all_gather,
        _nccl_reduce_scatter=_reduce_scatter,
        _nccl_unique_id=lambda: os.urandom(_ID_BYTES),
    )


def _check(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    if not inputs:
        raise RuntimeError("input sequence can't be empty")
    if len(inputs) != len(outputs):
        raise RuntimeError("inputs and outputs sequences have to be of the same length")
    if not (torch.cuda.nccl.is_available(inputs) and torch.cuda.nccl.is_available(outputs)):
        raise RuntimeError("NCCL takes dense, contiguous CUDA tensors, each on a different device")
    for source, target in zip(inputs, outputs, strict=True):
        if source.device != target.device:
            raise RuntimeError("input and output must be on the same device")
        if source.dtype != inputs[0].dtype or target.dtype != inputs[0].dtype:
            raise RuntimeError("all inputs and outputs must be of the same Tensor dtype")
        if source.numel() != inputs[0].numel():
            raise RuntimeError("all inputs must have the same number of elements")


def _flat(inputs: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.detach().view(-1).to(inputs[0].device) for tensor in inputs]


def _reduced(inputs: Sequence[Tensor], op: int) -> Tensor:
    if op not in range(len(_REDUCTIONS)):
        raise RuntimeError(f"NCCL's op is {op}. Use 0 (sum), 1 (product), 2 (max) or 3 (min).")
    return functools.reduce(_REDUCTIONS[op], _flat(inputs))


def _store(values: Tensor, *outputs: Tensor) -> None:
    for output in outputs:
        if output.numel() != values.numel():
            raise RuntimeError(f"An output has {output.numel()} elements, not {values.numel()}")
        output.detach().view(-1).copy_(values)


def _all_reduce(inputs: Sequence[Tensor], outputs: Sequence[Tensor], op: int, *_: Any) -> None:
    _check(inputs, outputs)
    _store(_reduced(inputs, op), *outputs)


def _reduce(inputs: Sequence[Tensor], output: Tensor, root: int, op: int, *_: Any) -> None:
    _check(inputs, [*inputs[:root], output, *inputs[root + 1 :]])
    _store(_reduced(inputs, op), output)


def _broadcast(inputs: Sequence[Tensor], root: int, *_: Any) -> None:
    _check(inputs, inputs)
    _store(inputs[root].detach().view(-1), *inputs)


def _all_gather(inputs: Sequence[Tensor], outputs: Sequence[Tensor], *_: Any) -> None:
    _check(inputs, outputs)
    _store(torch.cat(_flat(inputs)), *outputs)


def _reduce_scatter(inputs: Sequence[Tensor], outputs: Sequence[Tensor], op: int, *_: Any) -> None:
    _check(inputs, outputs)
    for part, output in zip(_reduced(inputs, op).tensor_split(len(outputs)), outputs, strict=True):
        _store(part, output)

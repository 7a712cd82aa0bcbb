"""MS-AMP's collectives over lists of scaled tensors, and over bare FP8 values."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from torch_ampdev.fp8 import exchange
from torch_ampdev.fp8.dtypes import Dtypes, Floating
from torch_ampdev.fp8.exchange import Group
from torch_ampdev.fp8.payload import Payload, ops, payload_of
from torch_ampdev.fp8.tensor import ScalingTensor

Tensors = Sequence[torch.Tensor]


def _ranks(group: Group = None) -> int:
    return dist.get_world_size(group) if dist.is_initialized() else 1


class TensorDist:
    """Each changes its tensors in place, and does nothing on one rank. `bucket_size` is ignored."""

    @classmethod
    @torch.no_grad()
    def broadcast(
        cls, tensors: Tensors, src: int, bucket_size: int | None = None, group: Group = None
    ) -> None:
        if _ranks(group) > 1:
            for tensor in tensors:
                _in_place(tensor, dist.broadcast, src, group)

    @classmethod
    @torch.no_grad()
    def all_reduce(cls, tensors: Tensors, op: Any, bucket_size: int | None = None) -> None:
        if _ranks() > 1:
            for tensor in tensors:
                _in_place(tensor, dist.all_reduce, op)

    @classmethod
    def all_reduce_sum(cls, tensors: Tensors, bucket_size: int | None = None) -> None:
        cls.all_reduce(tensors, dist.ReduceOp.SUM)

    @classmethod
    @torch.no_grad()
    def all_reduce_avg(cls, tensors: Tensors, bucket_size: int | None = None) -> None:
        """The tensors travel in their own formats."""
        if _ranks() > 1 and tensors:
            means = exchange.average([payload_of(tensor) for tensor in tensors], None)
            for tensor, mean in zip(tensors, means, strict=True):
                tensor.copy_(mean)


def _in_place(tensor: torch.Tensor, collective: Any, *args: Any) -> None:
    # A 16-bit nominal dtype would round the values on their way.
    values = tensor.float() if isinstance(tensor, ScalingTensor) else tensor
    collective(values, *args)
    if values is not tensor:
        tensor.copy_(values)


class DistOp:
    """For FP8 formats, `tensor` holds bare values as bytes. A sum past the format is clamped."""

    @classmethod
    def all_reduce(
        cls,
        tensor: torch.Tensor,
        qtype: Dtypes,
        op: Any = dist.ReduceOp.SUM,
        group: Group = None,
        async_op: bool = False,
    ) -> Any:
        if not Dtypes.is_fp8_qtype(qtype):
            return dist.all_reduce(tensor, op, group, async_op)
        values = Payload(tensor.view(qtype.value)).decode()
        work = dist.all_reduce(values, op, group, async_op)
        return _store_bare(tensor, qtype, values, work)

    @classmethod
    def reduce(
        cls,
        tensor: torch.Tensor,
        qtype: Dtypes,
        dst: int,
        op: Any = dist.ReduceOp.SUM,
        group: Group = None,
        async_op: bool = False,
    ) -> Any:
        if not Dtypes.is_fp8_qtype(qtype):
            return dist.reduce(tensor, dst, op, group, async_op)
        values = Payload(tensor.view(qtype.value)).decode()
        work = dist.reduce(values, dst, op, group, async_op)
        return _store_bare(tensor, qtype, values, work) if dist.get_rank() == dst else work


def _store_bare(tensor: torch.Tensor, qtype: Dtypes, values: torch.Tensor, work: Any) -> Any:
    if work is not None:
        work.wait()
    largest = Floating.qfp_max[qtype]
    tensor.view(qtype.value).copy_(ops.scale(values.clamp_(-largest, largest), 1.0, qtype.value))
    return work

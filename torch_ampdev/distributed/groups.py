"""What a process group does outside the collectives: batches, barriers, and its end."""

from typing import Any

import torch
import torch.distributed as dist

from torch_ampdev._compat.patching import replace
from torch_ampdev._native import _C, device_type

_stock: Any = {
    name: getattr(dist.ProcessGroup, name)
    for name in ("_start_coalescing", "_end_coalescing", "barrier", "shutdown", "abort")
}


def install() -> None:
    replace(
        dist.ProcessGroup,
        _start_coalescing=_start_coalescing,
        _end_coalescing=_end_coalescing,
        barrier=_barrier,
        shutdown=_shutdown,
        abort=_abort,
    )


def _is_nccl(group: Any) -> bool:
    return device_type == "cuda" and group.name() == "nccl"


def _coalesces(group: Any, device: torch.device) -> bool:
    """On a GPU, "gloo" does not. Under "ampdev" it stands in for NCCL."""
    is_ours = torch.device(device).type == device_type
    is_gloo = is_ours and isinstance(group._get_backend(device), dist.ProcessGroupGloo)
    return is_gloo and (device_type != "cuda" or _is_nccl(group))


def _start_coalescing(group: Any, device_type: torch.device) -> None:
    if _coalesces(group, device_type):
        _C.start_coalescing(group._id())
    else:
        _stock["_start_coalescing"](group, device_type)


def _end_coalescing(group: Any, device_type: torch.device) -> Any:
    if _coalesces(group, device_type):
        return _C.end_coalescing(group._id())
    return _stock["_end_coalescing"](group, device_type)


def _barrier(group: Any, *args: Any, **kwargs: Any) -> Any:
    """gloo's is an op of the CPU's, but waits for all of the group's work."""
    if not _is_nccl(group):
        _C.note_group_finished(group._id())
    return _stock["barrier"](group, *args, **kwargs)


def _shutdown(group: Any, *args: Any, **kwargs: Any) -> None:
    """NCCL finishes what was started. gloo lets a program leave a receive unanswered."""
    kinds = _C.WorkKind
    awaited = [kinds.collective, kinds.send, kinds.receive] if _is_nccl(group) else [kinds.send]
    _C.close_group(group._id(), awaited)
    _C.note_group_finished(group._id())
    _stock["shutdown"](group, *args, **kwargs)


def _abort(group: Any, *args: Any, **kwargs: Any) -> None:
    _C.close_group(group._id(), [])
    _C.note_group_finished(group._id())
    _stock["abort"](group, *args, **kwargs)

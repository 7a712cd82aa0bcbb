"""Subgroups of a group that has a `device_id`, which torch derives as it would from NCCL's.

Only a group that serves an accelerator takes these paths.
"""

import datetime
import inspect
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from torch_ampdev.distributed.nccl import ProcessGroupNCCL

_BackendType = dist.ProcessGroup.BackendType
_stock_split = dist.ProcessGroup.split_group
_stock_split_source = distributed_c10d._get_split_source


def install() -> None:
    gloo: Any = dist.ProcessGroupGloo
    # torch copies the parent's options before it splits.
    if not hasattr(gloo._Options, "__deepcopy__"):
        gloo._Options.__deepcopy__ = _copy_options
    dist.ProcessGroup.split_group = _split  # type: ignore[method-assign, assignment]
    distributed_c10d._get_split_source = _split_source


def _split_source(*args: Any, **kwargs: Any) -> Any:
    """What `new_group` derives a backend from. gloo makes each from nothing."""
    source = _stock_split_source(*args, **kwargs)
    return None if isinstance(source, dist.ProcessGroupGloo) else source


def _copy_options(options: Any, memo: dict[int, Any]) -> Any:
    copy = type(options)()
    for name in ("_devices", "_threads", "_timeout", "group_name", "global_ranks_in_group"):
        setattr(copy, name, getattr(options, name))
    return copy


def _split(parent: Any, ranks: list[int], *args: Any, **kwargs: Any) -> Any:
    given = {name: value for name, value in kwargs.items() if value is not None}
    is_understood = not args and given.keys() <= inspect.signature(_connect).parameters.keys()
    bound = parent.bound_device_id
    is_gloo = bound is not None and isinstance(parent._get_backend(bound), dist.ProcessGroupGloo)
    if not (is_understood and is_gloo):
        return _stock_split(parent, ranks, *args, **kwargs)
    return _connect(parent, ranks, **given) if parent.rank() in ranks else None


def _connect(
    parent: Any,
    ranks: list[int],
    *,
    timeout: datetime.timedelta,
    group_name: str,
    group_desc: str | None = None,
    device_types: list[torch.device] | None = None,
    opts: object = None,
) -> Any:
    """One gloo backend serves every device, since two would meet under the same keys."""
    store = dist.PrefixStore(f"{group_name}/", parent.get_group_store())
    rank, size = ranks.index(parent.rank()), len(ranks)
    group: Any = dist.ProcessGroup(store, rank, size)
    backend: dist.ProcessGroupGloo
    if parent.name() == "nccl":
        options: Any = opts or ProcessGroupNCCL.Options()
        options._timeout = timeout
        kind, backend = _BackendType.NCCL, ProcessGroupNCCL(store, rank, size, options)
    else:
        kind, backend = _BackendType.GLOO, dist.ProcessGroupGloo(store, rank, size, timeout)
    group._set_default_backend(kind)
    for device in device_types or parent._device_types:
        group._register_backend(device, kind, backend)
    group._set_group_name(group_name)
    group._set_group_desc(group_desc or f"{parent.group_desc}:split")
    return group

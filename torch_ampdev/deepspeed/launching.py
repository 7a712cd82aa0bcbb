"""Starts a process group of one where DeepSpeed would look for MPI."""

import inspect
import os
from typing import Any

import deepspeed
import torch.distributed as dist

from torch_ampdev import ampdev

_LAUNCHER_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")


def init_distributed(*args: Any, **kwargs: Any) -> None:
    """`deepspeed.init_distributed`. Without a launcher or an `init_method`, the group is of one."""
    given = inspect.signature(deepspeed.init_distributed).bind(*args, **kwargs).arguments
    if given.get("init_method") is None:
        init_single_rank_group(given.get("dist_backend"))
    deepspeed.init_distributed(**given)


def init_single_rank_group(backend: str | None = None) -> None:
    is_launched = any(name in os.environ for name in _LAUNCHER_VARIABLES)
    if not dist.is_initialized() and not is_launched:
        backend = backend or deepspeed.get_accelerator().communication_backend_name()
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    if dist.is_initialized():
        os.environ.setdefault("LOCAL_RANK", str(ampdev.current_device()))

"""Tells torch.distributed that gloo serves the device. The collectives are in csrc/distributed."""

import functools
from typing import Any

import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from torch_ampdev._native import device_type


def install() -> None:
    if not (dist.is_available() and dist.is_gloo_available()):
        return
    from torch_ampdev.distributed import groups, subgroups

    groups.install()
    subgroups.install()
    if device_type == "cuda":
        from torch_ampdev.distributed import nccl

        nccl.install()
    else:
        _add_device_to_gloo()
        _allow_bf16_compression()


def _add_device_to_gloo() -> None:
    dist.Backend.backend_capability[dist.Backend.GLOO].append(device_type)
    dist.Backend.default_device_backend_map[device_type] = dist.Backend.GLOO

    configure = dist.BackendConfig.__init__

    @functools.wraps(configure)
    def configure_for_both(self: Any, backend: dist.Backend, *args: Any, **kwargs: Any) -> None:
        configure(self, backend, *args, **kwargs)
        # With no backend named, torch serves only the accelerator, which the import has made ours.
        if backend == dist.Backend.UNDEFINED:
            self.device_backend_map = {"cpu": dist.Backend.GLOO} | self.device_backend_map
        elif backend == "fake":  # Registering it, at any time, resets its list of devices.
            self.device_backend_map[device_type] = backend

    dist.BackendConfig.__init__ = configure_for_both  # type: ignore[method-assign]


def _allow_bf16_compression() -> None:
    """DDP knows its bfloat16 hooks by their names, and refuses them unless there is NCCL."""
    check = DistributedDataParallel._check_comm_hook

    @functools.wraps(check)
    def check_signature_only(self: Any, hook: Any, *args: Any, **kwargs: Any) -> None:
        if self.device_type == device_type and callable(hook):
            hook = functools.update_wrapper(functools.partial(hook), hook)
            hook.__name__ = "hook"
        check(self, hook, *args, **kwargs)

    DistributedDataParallel._check_comm_hook = check_signature_only  # type: ignore[method-assign]

"""Counting and selecting devices."""

import torch

from torch_ampdev._native import _C, device_type
from torch_ampdev.ampdev._utils import DeviceLike, _get_device_index, existing_index


def is_available() -> bool:
    return True


def init() -> None:
    """Count the device as used: a child forked from now on cannot use it."""
    _C.mark_in_use()


def is_initialized() -> bool:
    """Whether this process has used the device."""
    return _C.is_in_use()


def device_count() -> int:
    return _C.device_count()


def current_device() -> int:
    return _C.current_device()


def set_device(device: DeviceLike) -> None:
    """Select this thread's device. A negative index does nothing."""
    _exchange_device(_get_device_index(device))


def synchronize(device: DeviceLike = None) -> None:
    """Wait for all of a device's streams."""
    torch._C._accelerator_synchronizeDevice(existing_index(device))


def can_device_access_peer(device: DeviceLike, peer_device: DeviceLike) -> bool:
    return existing_index(device) != existing_index(peer_device)


def _exchange_device(index: int) -> int:
    if index < 0:
        return -1
    previous = current_device()
    _C.set_device(existing_index(index))
    return previous


class device:
    """Select a device for a block. A negative index does nothing."""

    def __init__(self, device: DeviceLike) -> None:
        self.idx = _get_device_index(device, optional=True)
        self.prev_idx = -1

    def __enter__(self) -> None:
        self.prev_idx = _exchange_device(self.idx)

    def __exit__(self, *exception: object) -> None:
        _exchange_device(self.prev_idx)


class device_of(device):
    """Select the device of a tensor or a storage for a block, if it is one of ours."""

    def __init__(self, obj: torch.Tensor | torch.UntypedStorage) -> None:
        super().__init__(obj.device if obj.device.type == device_type else -1)

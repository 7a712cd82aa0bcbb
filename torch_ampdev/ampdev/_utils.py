"""Device arguments. torch.serialization looks this module and its function up by name."""

import torch

from torch_ampdev._native import _C, device_type

DeviceLike = torch.device | str | int | None


def _get_device_index(device: DeviceLike, optional: bool = False, allow_cpu: bool = False) -> int:
    """The index that `device` names, as `torch.cuda._utils._get_device_index` gives it."""
    if isinstance(device, int):
        return device
    index = None
    if device is not None:
        parsed = torch.device(device)
        if allow_cpu and parsed.type == "cpu":
            return -1
        if parsed.type != device_type:
            raise ValueError(f"Expected a {device_type} device, but got: {parsed}")
        index = parsed.index
    if index is not None:
        return index
    if not optional:
        raise ValueError(
            f"Expected a torch.device with a specified index or an integer, but got: {device}"
        )
    return _C.current_device()


def existing_index(device: DeviceLike) -> int:
    """The index of a device that exists. `None` is the current one."""
    index = _get_device_index(device, optional=True)
    if not 0 <= index < _C.device_count():
        _C.refuse_device(index)
    return index


def existing_device(device: DeviceLike) -> torch.device:
    return torch.device(device_type, existing_index(device))

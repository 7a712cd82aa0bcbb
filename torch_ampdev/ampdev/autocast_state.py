"""This thread's autocast state for the device."""

import torch

from torch_ampdev._native import device_type


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16, torch.float32]


def is_autocast_enabled() -> bool:
    return torch.is_autocast_enabled(device_type)


def set_autocast_enabled(enabled: bool) -> None:
    torch.set_autocast_enabled(device_type, enabled)


def get_autocast_dtype() -> torch.dtype:
    return torch.get_autocast_dtype(device_type)


def set_autocast_dtype(dtype: torch.dtype) -> None:
    torch.set_autocast_dtype(device_type, dtype)

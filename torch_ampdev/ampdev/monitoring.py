"""What torch asks NVML. Ops have ended when they return, so the card is always found idle."""

import os

import torch

from torch_ampdev.ampdev._utils import DeviceLike, existing_index
from torch_ampdev.ampdev.models import get_device_properties


def device_memory_used(device: DeviceLike = None) -> int:
    free, total = torch.accelerator.get_memory_info(existing_index(device))
    return total - free


def list_gpu_processes(device: DeviceLike = None) -> str:
    """Each process has cards of its own, so it is the only one."""
    used = device_memory_used(device) / 2**20
    return (
        f"GPU:{existing_index(device)}\nprocess {os.getpid():10d} uses {used:12.3f} MB GPU memory"
    )


def clock_rate(device: DeviceLike = None) -> int:
    """In MHz."""
    return get_device_properties(device).clock_rate // 1000


def _idle(device: DeviceLike = None) -> int:
    existing_index(device)
    return 0


utilization = memory_usage = temperature = power_draw = _idle

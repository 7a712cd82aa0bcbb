"""Memory statistics. They are those of CUDA's caching allocator."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import torch

from torch_ampdev._native import _C, device_type
from torch_ampdev.ampdev._utils import DeviceLike, existing_index

# torch.cuda.memory has these too.
from torch_ampdev.ampdev.monitoring import list_gpu_processes as list_gpu_processes
from torch_ampdev.ampdev.pools import MemPool as MemPool
from torch_ampdev.ampdev.pools import caching_allocator_alloc as caching_allocator_alloc
from torch_ampdev.ampdev.pools import caching_allocator_delete as caching_allocator_delete
from torch_ampdev.ampdev.pools import caching_allocator_enable as caching_allocator_enable
from torch_ampdev.ampdev.pools import get_allocator_backend as get_allocator_backend
from torch_ampdev.ampdev.pools import use_mem_pool as use_mem_pool
from torch_ampdev.ampdev.snapshots import memory_snapshot as memory_snapshot


def empty_cache() -> None:
    """Give the memory that no tensor uses back to the system."""
    torch.accelerator.empty_cache()


def memory_stats(device: DeviceLike = None) -> OrderedDict[str, Any]:
    return torch.accelerator.memory_stats(existing_index(device))


def memory_stats_as_nested_dict(device: DeviceLike = None) -> dict[str, Any]:
    return torch._C._accelerator_getDeviceStats(existing_index(device))


def memory_allocated(device: DeviceLike = None) -> int:
    """Bytes in the blocks of live storages, which are rounded up as on CUDA."""
    return torch.accelerator.memory_allocated(existing_index(device))


def max_memory_allocated(device: DeviceLike = None) -> int:
    return torch.accelerator.max_memory_allocated(existing_index(device))


def memory_reserved(device: DeviceLike = None) -> int:
    """Bytes in the segments that hold the live and cached blocks."""
    return torch.accelerator.memory_reserved(existing_index(device))


def max_memory_reserved(device: DeviceLike = None) -> int:
    return torch.accelerator.max_memory_reserved(existing_index(device))


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    torch.accelerator.reset_peak_memory_stats(existing_index(device))


def reset_accumulated_memory_stats(device: DeviceLike = None) -> None:
    torch.accelerator.reset_accumulated_memory_stats(existing_index(device))


# Older names that torch.cuda still has.
memory_cached = memory_reserved
max_memory_cached = max_memory_reserved
reset_max_memory_allocated = reset_peak_memory_stats
reset_max_memory_cached = reset_peak_memory_stats


def host_memory_stats_as_nested_dict() -> dict[str, Any]:
    """The statistics of pinned memory."""
    return _C.pinned_memory_stats()


def host_memory_stats() -> OrderedDict[str, Any]:
    return OrderedDict(sorted(_flatten(host_memory_stats_as_nested_dict())))


def _flatten(stats: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in stats.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def reset_peak_host_memory_stats() -> None:
    _C.reset_pinned_peaks()


def reset_accumulated_host_memory_stats() -> None:
    _C.reset_pinned_totals()


def ipc_collect() -> None:
    """Free the memory that was sent to other processes, and that they have let go of."""
    _C.ipc_collect()


def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    """Free and total bytes."""
    return torch.accelerator.get_memory_info(existing_index(device))


def set_per_process_memory_fraction(fraction: float, device: DeviceLike = None) -> None:
    """Raise `torch.OutOfMemoryError` past this share of the device's memory."""
    if not isinstance(fraction, float):
        raise TypeError("Invalid type for fraction argument, must be `float`")
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    _C.set_memory_fraction(existing_index(device), fraction)


def get_per_process_memory_fraction(device: DeviceLike = None) -> float:
    return _C.memory_fraction(existing_index(device))


def memory_summary(device: DeviceLike = None, abbreviated: bool = False) -> str:
    """The statistics as a table. Unless abbreviated, small and large blocks have rows too."""
    stats = memory_stats(device)
    columns = ("current", "peak", "allocated", "freed")
    metrics = {
        "Allocated memory": "allocated_bytes",
        "Requested memory": "requested_bytes",
        "Reserved memory": "reserved_bytes",
        "Allocations": "allocation",
    }
    lines = [
        f"Memory of {device_type}:{existing_index(device)} in bytes, OOMs: {stats['num_ooms']}",
        " " * 18 + "".join(f"{column:>18}" for column in columns),
    ]
    for title, metric in metrics.items():
        rows = {title: "all"}
        if not abbreviated:
            rows |= {"  large blocks": "large_pool", "  small blocks": "small_pool"}
        for label, pool in rows.items():
            values = (stats[f"{metric}.{pool}.{column}"] for column in columns)
            lines.append(f"{label:<18}" + "".join(f"{value:>18,}" for value in values))
    return "\n".join(lines)

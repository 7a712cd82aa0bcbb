"""The caching allocator behind `torch.cuda.memory`: its figures, private pools and raw blocks."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from torch_ampdev import ampdev
from torch_ampdev._compat.patching import provide, replace, returning
from torch_ampdev._native import _C
from torch_ampdev.ampdev.streams import _stream_with_handle

raw_blocks: dict[int, Callable[[], object]] = {}  # What frees each, by address.


def install() -> None:
    provide(
        torch._C,
        _cuda_emptyCache=ampdev.empty_cache,
        _cuda_memoryStats=_memory_stats,
        _cuda_resetPeakMemoryStats=ampdev.reset_peak_memory_stats,
        _cuda_resetAccumulatedMemoryStats=ampdev.reset_accumulated_memory_stats,
        _cuda_setMemoryFraction=ampdev.set_per_process_memory_fraction,
        _cuda_getMemoryFraction=ampdev.get_per_process_memory_fraction,
        _cuda_getAllocatorBackend=returning("native"),
        _cuda_cudaCachingAllocator_is_enabled=returning(True),
        _cuda_cudaCachingAllocator_raw_alloc=_allocate_raw,
        _cuda_cudaCachingAllocator_raw_delete=_delete_raw,
        _cuda_attach_out_of_memory_observer=_C.add_out_of_memory_observer,
        _cuda_clearCublasWorkspaces=_C.clear_blas_workspaces,
        _cuda_hostMemoryStats=_C.pinned_memory_stats,
        _cuda_resetPeakHostMemoryStats=_C.reset_pinned_peaks,
        _cuda_resetAccumulatedHostMemoryStats=_C.reset_pinned_totals,
        _host_emptyCache=_C.empty_pinned_cache,
        _set_cached_tensors_enabled=_C.set_cached_tensors_enabled,
        _add_cached_tensor=_C.add_cached_tensor,
        _remove_cached_tensor=_C.remove_cached_tensor,
        _is_cached_tensor=_C.is_cached_tensor,
    )
    for module in (torch._C, torch.cuda.memory):
        provide(
            module,
            _cuda_beginAllocateToPool=_open_route,
            _cuda_beginAllocateCurrentThreadToPool=partial(_open_route, for_this_thread=True),
            _cuda_beginAllocateCurrentStreamToPool=partial(_open_route, for_this_stream=True),
            _cuda_endAllocateToPool=_C.close_route,
            _cuda_releasePool=_C.release_pool,
        )
    replace(torch.cuda, torch.cuda.memory, MemPool=MemPool)


class MemPool:
    """A private pool, for `torch.cuda.use_mem_pool`. torch's own class calls CUDA."""

    allocator = allocator_device = None

    def __init__(
        self, allocator: Any = None, use_on_oom: bool = False, no_split: bool = False
    ) -> None:
        if allocator is not None:
            raise NotImplementedError(
                "A MemPool with an allocator of its own cannot work on torch_ampdev's emulated "
                "GPU. Leave the allocator out."
            )
        self._id = ampdev.graph_pool_handle()
        self._device = torch.cuda.current_device()
        _C.take_pool(self._device, self._id, use_on_oom, not no_split)
        weakref.finalize(self, _drop_pool, self._device, self._id).atexit = False

    def __reduce__(self) -> Any:
        raise TypeError("cannot pickle 'MemPool' object")

    @property
    def id(self) -> tuple[int, int]:
        return self._id

    def use_count(self) -> int:
        return _C.pool_users(self._device, self._id)

    def snapshot(self, *args: Any, **kwargs: Any) -> Any:
        return torch.cuda.memory_snapshot(self._id, *args, **kwargs)


def _drop_pool(device: int, pool: tuple[int, int]) -> None:
    _C.release_pool(device, pool)
    _C.empty_pool(pool)


def _open_route(
    device: int, pool: tuple[int, int], for_this_thread: bool = False, for_this_stream: bool = False
) -> None:
    _C.open_route(device, pool, for_this_thread, for_this_stream)


def _memory_stats(device: int) -> dict[str, Any]:
    return ampdev.memory_stats_as_nested_dict(device) | _C.cuda_only_memory_stats(device)


def _allocate_raw(size: int, stream: int) -> int:
    with ampdev.stream(_stream_with_handle(stream, None)):
        block = torch.empty(size, dtype=torch.uint8, device="cuda")
    raw_blocks[block.data_ptr()] = lambda: block.set_()
    return block.data_ptr()


def _delete_raw(address: int) -> None:
    if address in raw_blocks:
        raw_blocks.pop(address)()
    elif address != 0:
        raise RuntimeError(
            f"invalid device pointer: {address:#x}. It did not come from caching_allocator_alloc, "
            "or it has been deleted already."
        )

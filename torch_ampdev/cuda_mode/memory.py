"""The caching allocator behind `torch.cuda.memory`: its figures, private pools and raw blocks."""

from functools import partial
from typing import Any

import torch

from torch_ampdev import ampdev
from torch_ampdev._compat.patching import provide, replace, returning
from torch_ampdev._native import _C


def install() -> None:
    provide(
        torch._C,
        _cuda_emptyCache=ampdev.empty_cache,
        _cuda_memoryStats=_memory_stats,
        _cuda_resetPeakMemoryStats=ampdev.reset_peak_memory_stats,
        _cuda_resetAccumulatedMemoryStats=ampdev.reset_accumulated_memory_stats,
        _cuda_setMemoryFraction=ampdev.set_per_process_memory_fraction,
        _cuda_getMemoryFraction=ampdev.get_per_process_memory_fraction,
        _cuda_getAllocatorBackend=ampdev.get_allocator_backend,
        _cuda_cudaCachingAllocator_is_enabled=returning(True),
        _cuda_cudaCachingAllocator_raw_alloc=lambda size, stream: ampdev.caching_allocator_alloc(
            size, None, stream
        ),
        _cuda_cudaCachingAllocator_raw_delete=ampdev.caching_allocator_delete,
        _cuda_cudaCachingAllocator_enable=ampdev.caching_allocator_enable,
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
    replace(torch.cuda, torch.cuda.memory, MemPool=ampdev.MemPool)


def _open_route(
    device: int, pool: tuple[int, int], for_this_thread: bool = False, for_this_stream: bool = False
) -> None:
    _C.open_route(device, pool, for_this_thread, for_this_stream)


def _memory_stats(device: int) -> dict[str, Any]:
    return ampdev.memory_stats_as_nested_dict(device) | _C.cuda_only_memory_stats(device)

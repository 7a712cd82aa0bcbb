"""The caching allocator's private pools, and its raw blocks."""

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torch_ampdev._native import _C
from torch_ampdev.ampdev import streams
from torch_ampdev.ampdev._utils import DeviceLike, existing_device, existing_index
from torch_ampdev.ampdev.snapshots import memory_snapshot

raw_blocks: dict[int, Callable[[], object]] = {}  # What frees each, by address.
_pool_numbers = itertools.count(1)


def graph_pool_handle() -> tuple[int, int]:
    """The name of a new memory pool, which several graphs can share."""
    return 0, next(_pool_numbers)


class MemPool:
    """A private pool, for `use_mem_pool`. torch's own class calls CUDA."""

    allocator = allocator_device = None

    def __init__(
        self, allocator: Any = None, use_on_oom: bool = False, no_split: bool = False
    ) -> None:
        if allocator is not None:
            raise NotImplementedError(
                "A MemPool with an allocator of its own cannot work on torch_ampdev's emulated "
                "GPU. Leave the allocator out."
            )
        self._id = graph_pool_handle()
        self._device = _C.current_device()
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
        return memory_snapshot(self._id, *args, **kwargs)


def _drop_pool(device: int, pool: tuple[int, int]) -> None:
    _C.release_pool(device, pool)
    _C.empty_pool(pool)


@contextlib.contextmanager
def use_mem_pool(pool: MemPool, device: DeviceLike = None) -> Iterator[None]:
    """Take this thread's allocations from `pool` for a block."""
    index = existing_index(device)
    _C.open_route(index, pool.id, True, False)
    try:
        yield
    finally:
        _C.close_route(index, pool.id)
        _C.release_pool(index, pool.id)


def caching_allocator_alloc(
    size: int, device: DeviceLike = None, stream: streams.Stream | int | None = None
) -> int:
    """The address of a new block, which stays until `caching_allocator_delete` is given it."""
    handle = stream.cuda_stream if isinstance(stream, streams.Stream) else stream
    if not isinstance(handle, int | None):
        raise TypeError(f"stream must be a Stream or its cuda_stream, but got: {stream!r}")
    with streams.stream(None if handle is None else streams._stream_with_handle(handle, device)):
        block = torch.empty(size, dtype=torch.uint8, device=existing_device(device))
    raw_blocks[block.data_ptr()] = lambda: block.set_()  # type: ignore[call-overload]
    return block.data_ptr()


def caching_allocator_delete(mem_ptr: int) -> None:
    if mem_ptr in raw_blocks:
        raw_blocks.pop(mem_ptr)()
    elif mem_ptr != 0:
        raise RuntimeError(
            f"invalid device pointer: {mem_ptr:#x}. It did not come from caching_allocator_alloc, "
            "or it has been deleted already."
        )


def caching_allocator_enable(value: bool = True) -> None:
    if not value:
        raise NotImplementedError(
            "Allocating without the cache cannot work on torch_ampdev's emulated GPU. Leave it on."
        )


def get_allocator_backend() -> str:
    return "native"

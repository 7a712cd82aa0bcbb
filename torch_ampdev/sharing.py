"""Sends device tensors and events to other processes, as CUDA's IPC does."""

from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch.multiprocessing import reductions

from torch_ampdev import ampdev
from torch_ampdev._compat.patching import replace
from torch_ampdev._native import _C, device_type


def install() -> None:
    ForkingPickler.register(ampdev.Event, _reduce_event)
    if device_type == "cuda":
        replace(
            torch.UntypedStorage,
            _share_cuda_=_share_cuda,
            _new_shared_cuda=staticmethod(_new_shared_cuda),
            _release_ipc_counter_cuda=staticmethod(_release_handle),
        )
    else:
        # torch sends a plugin's tensor as it does a CPU tensor: by way of its storage.
        ForkingPickler.register(torch.UntypedStorage, _reduce_storage)


def _reduce_event(event: ampdev.Event) -> tuple[Any, ...]:
    handle = event.ipc_handle()
    return type(event).from_ipc_handle, (event.device, handle)


def _handle_of(storage: torch.UntypedStorage) -> bytes | None:
    return _C.share_storage(storage) if storage.nbytes() else None


def _share_cuda(storage: torch.UntypedStorage) -> tuple[Any, ...]:
    """The handle is also the counter's, and no event is needed, since every op has finished."""
    handle, index = _handle_of(storage), storage.device.index
    return index, handle, storage.nbytes(), 0, handle, index, None, False


def _new_shared_cuda(index: int, handle: bytes, *_: Any) -> torch.UntypedStorage:
    return _C.open_shared_storage(handle, index)


def _release_handle(handle: bytes, index: int) -> None:
    """For a storage that arrives a second time. The sender waits for each handle to be opened."""
    _C.open_shared_storage(handle, index)


def _reduce_storage(storage: torch.UntypedStorage) -> tuple[Any, ...]:
    if storage.device.type != device_type:
        return reductions.reduce_storage(storage)
    return _rebuild_storage, (_handle_of(storage), storage.device)


def _rebuild_storage(handle: bytes | None, device: torch.device) -> torch.UntypedStorage:
    if handle is None:
        return torch.UntypedStorage(0, device=device)
    opened = _C.open_shared_storage(handle, device.index)
    known = reductions.storage_from_cache(torch.UntypedStorage, handle)
    if known is not None:
        return known
    reductions.shared_cache[handle] = reductions.StorageWeakRef(opened)
    return opened

"""Weight files are mapped and not read. No launch then touches their large tensors."""

import functools
import io
import mmap
import os
import zipfile
from typing import Any

import torch

from torch_ampdev._native import _C
from torch_ampdev.shapes_only import saving, values
from torch_ampdev.shapes_only.rebinding import rebind

_MAP_NORESERVE = 0x4000  # Linux's, which Python names only from 3.13.


def install() -> None:
    _map_what_torch_loads()
    _map_files_larger_than_memory()
    _seek_past_legacy_storages()


def _map_what_torch_loads() -> None:
    stock: Any = torch.load

    @functools.wraps(stock)
    def load(f: Any, *args: Any, **kwargs: Any) -> Any:
        path = f.name if isinstance(f, io.BufferedReader) and f.seekable() and not f.tell() else f
        if not isinstance(path, str | os.PathLike):
            return stock(f, *args, **kwargs)
        if outline := saving.outline_of(path):
            loaded = stock(outline, *args, **kwargs | {"mmap": True})
            for storage in saving.storages_in(loaded):
                _C.set_values(values.bytes_of(storage), values.UNKNOWN)
            return loaded
        if _is_large_archive(path):
            return stock(path, *args, **kwargs | {"mmap": True})
        return stock(f, *args, **kwargs)

    rebind(stock, load)


def _is_large_archive(path: str | os.PathLike[str]) -> bool:
    return (
        os.path.isfile(path)
        and os.path.getsize(path) > values.LARGEST_FLOATS
        and zipfile.is_zipfile(path)
    )


def _map_files_larger_than_memory() -> None:
    """Linux refuses a private mapping that it could not back, unless told not to reserve it."""
    stock = torch.UntypedStorage.from_file

    def from_file(filename: Any, shared: bool = False, nbytes: int = 0) -> Any:
        try:
            return stock(filename, shared, nbytes)
        except RuntimeError:
            if shared or not os.path.isfile(filename) or os.path.getsize(filename) < nbytes:
                raise
        with open(filename, "rb") as file:
            mapped = mmap.mmap(file.fileno(), nbytes, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
        return torch.frombuffer(mapped, dtype=torch.uint8).untyped_storage()

    torch.UntypedStorage.from_file = staticmethod(from_file)  # type: ignore[method-assign]


def _seek_past_legacy_storages() -> None:
    """The format from before torch 1.6 cannot be mapped. Each storage follows its 8-byte count."""
    stock = torch.UntypedStorage._set_from_file

    def set_from_file(self: Any, file: Any, offset: int | None, *rest: Any) -> Any:
        item_size = rest[1]
        likely_dtype = torch.float32 if item_size in (2, 4) else torch.int64
        if offset is None or not values.is_large(self.nbytes(), likely_dtype):
            return stock(self, file, offset, *rest)
        file.seek(offset + 8 + self.nbytes())
        _C.set_values(values.bytes_of(self), values.UNKNOWN)
        return self

    torch.UntypedStorage._set_from_file = set_from_file  # type: ignore[method-assign]

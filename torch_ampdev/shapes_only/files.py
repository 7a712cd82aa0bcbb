"""Keeps the checkpoints that were there before this process from being overwritten or deleted.

A program may open the file itself before it saves, move a temporary file over it, or delete the
last checkpoint once it has saved the next.
"""

import builtins
import functools
import io
import os
import shutil
import time
from collections.abc import Callable
from typing import Any

from torch_ampdev.shapes_only import notices

_SUFFIXES = (
    *(".pt", ".pth", ".pt2", ".pth.tar", ".pt.tar", ".bin", ".ckpt", ".safetensors", ".distcp"),
    *(".pkl", ".pickle", ".onnx", ".gguf"),
)

_unwritten: set[str] = set()  # Those of skipped saves.
_start = time.time()


def name_of(target: Any) -> str | None:
    """The absolute name of a path, or of an open file."""
    path = (
        target if isinstance(target, str | bytes | os.PathLike) else getattr(target, "name", None)
    )
    if not isinstance(path, str | bytes | os.PathLike):
        return None
    return os.path.abspath(os.fsdecode(path))


def predates_this_process(target: Any) -> bool:
    name = name_of(target)
    return name is not None and os.path.isfile(name) and os.stat(name).st_ctime < _start


def note_unwritten(target: Any) -> None:
    if name := name_of(target):
        _unwritten.add(name)


def note_written(target: Any) -> None:
    _unwritten.discard(name_of(target) or "")


def _is_checkpoint(target: Any) -> bool:
    name = name_of(target)
    return name is not None and name.lower().endswith(_SUFFIXES) and predates_this_process(name)


def _holds_checkpoint(folder: Any) -> bool:
    return any(
        _is_checkpoint(os.path.join(root, name))
        for root, _, names in os.walk(folder)
        for name in names
    )


class _Guarded:
    """No plain function, which unlike a built-in one would be bound as a class's attribute."""

    def __init__(self, stock: Callable[..., Any], guard: Callable[..., Any]) -> None:
        functools.update_wrapper(self, stock)
        self._call = functools.partial(guard, stock)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __reduce__(self) -> str:
        return str(vars(self)["__name__"])


def _open(stock: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if isinstance(mode, str) and "w" in mode and _is_checkpoint(file):
        notices.note_skipped(f"overwriting {name_of(file)}")
        file = os.memfd_create("discarded")  # Unlike /dev/null, it takes fsync.
    return stock(file, mode, *args, **kwargs)


def _remove(stock: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("dir_fd") is None:
        if _is_checkpoint(path):
            return notices.note_skipped(f"deleting {name_of(path)}")
        if name_of(path) in _unwritten and (
            predates_this_process(path) or not os.path.lexists(path)
        ):
            return None
    return stock(path, *args, **kwargs)


def _remove_tree(stock: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> Any:
    if _holds_checkpoint(path):
        return notices.note_skipped(f"deleting {name_of(path)}")
    return stock(path, *args, **kwargs)


def _copy(stock: Callable[..., Any], src: Any, dst: Any, *args: Any, **kwargs: Any) -> Any:
    if name_of(src) not in _unwritten and not _is_checkpoint(dst):
        return stock(src, dst, *args, **kwargs)
    if os.path.isdir(dst):
        dst = os.path.join(dst, os.path.basename(src))
    notices.note_skipped(f"replacing {name_of(dst)}")
    note_unwritten(dst)
    return dst


def _move(stock: Callable[..., Any], src: Any, dst: Any, *args: Any, **kwargs: Any) -> Any:
    if _is_checkpoint(src):
        return notices.note_skipped(f"moving {name_of(src)}")
    return _copy(stock, src, dst, *args, **kwargs)


def install() -> None:
    guarded_open = _Guarded(io.open, _open)
    vars(builtins)["open"] = vars(io)["open"] = guarded_open
    for module, guard, names in (
        (os, _remove, ("remove", "unlink")),
        (os, _move, ("rename", "replace")),
        (shutil, _remove_tree, ("rmtree",)),
        (shutil, _copy, ("copyfile", "copy", "copy2")),
    ):
        for name in names:
            setattr(module, name, _Guarded(getattr(module, name), guard))

"""The mode of AMPDEV_SHAPES_ONLY=1, in which large tensors have shapes but no values.

docs/shapes_only.md says what a program can count on.
"""

import torch

from torch_ampdev._native import _C
from torch_ampdev.shapes_only import files, launches, loading, notices, reading, saving
from torch_ampdev.shapes_only.notices import Bound, bounds, skipped_saves

__all__ = ["Bound", "bounds", "is_on", "skipped_saves"]


def is_on() -> bool:
    return _C.is_shapes_only()


def install() -> None:
    if not is_on():
        return
    # Otherwise deterministic mode would write to every page of each new tensor.
    torch._C._set_deterministic_fill_uninitialized_memory(False)
    _C.start_shapes_only(launches.handle)
    reading.install()
    loading.install()
    saving.install()
    files.install()
    notices.announce()

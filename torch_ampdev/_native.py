"""Loads the compiled library and starts the backend. Import `_C` from here."""

import torch  # Loads the libraries that ours links against.

from torch_ampdev._build_check import check_build
from torch_ampdev._command_startup import starting_the_backend
from torch_ampdev._compat.release import warn_if_untested

with starting_the_backend():
    # Under another torch, loading the library would fail on a mangled name, or crash later.
    check_build(torch.__version__)
    warn_if_untested()

    from torch_ampdev import _C

    _C.initialize()

__all__ = ["_C", "device_type"]

device_type: str = _C.device_type()

"""Support for other people's libraries, one file for each.

A file is loaded only when its library is, so it may import that library at its top.
"""

import functools
import importlib
from types import ModuleType

from torch_ampdev._import_hooks import when_imported

# Once the module on the left has run, the file on the right is loaded and its `install()` called.
# In CUDA mode a package's own `import torch` may be what loads us, and that package has then only
# begun to run. So name one of its modules instead.
_SUPPORT = {
    "bitsandbytes._ops": "bitsandbytes",
    "kernels": "kernels",
    "torch.utils._triton": "triton_in_torch",
    "torchvision.ops": "torchvision",
    "triton": "triton",
}


def install() -> None:
    for trigger, file in _SUPPORT.items():
        when_imported(trigger, functools.partial(_load, file))


def _load(file: str, trigger: ModuleType) -> None:
    importlib.import_module(f"{__name__}.{file}").install()

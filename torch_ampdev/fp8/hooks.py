"""MS-AMP's list of hooks."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle


class HookManager:
    """Calls each hook as a forward hook of a module that returns its input."""

    def __init__(self) -> None:
        self.hooks: OrderedDict[int, Callable[..., Any]] = OrderedDict()
        self._module = torch.nn.Identity()

    def register_hook(self, fn: Callable[..., Any]) -> RemovableHandle:
        handle = RemovableHandle(self.hooks)
        self.hooks[handle.id] = fn
        return handle

    def __call__(self, x: Any) -> None:
        for hook in list(self.hooks.values()):
            hook(self._module, (x,), x)

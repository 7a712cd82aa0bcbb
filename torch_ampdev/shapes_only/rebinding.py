"""Replacing a function that other modules may already have imported by name."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


def rebind(stock: Callable[..., Any], replacement: Callable[..., Any]) -> None:
    name = stock.__name__
    for module in list(sys.modules.values()):
        # By its dict, since some modules import more when asked for an attribute.
        if isinstance(module, ModuleType) and vars(module).get(name) is stock:
            vars(module)[name] = replacement

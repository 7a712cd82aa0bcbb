"""What Dynamo lacks in older releases, and its private switches."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import torch

from torch_ampdev._compat.patching import returning

Function = TypeVar("Function", bound=Callable[..., Any])


def name_autocasts_type(contexts: ModuleType) -> None:
    """Dynamo asks the type of what a `__new__` returns, and before 2.12 knows none for autocast."""
    if "python_type" not in vars(contexts.AutocastModeVariable):
        contexts.AutocastModeVariable.python_type = returning(torch.autocast)


def never_compile(callback: Function) -> Function:
    """As `torch.compiler.disable`, without importing Dynamo and at no cost for each call.

    An op may call back while torch.compile is intercepting frames.
    """
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(callback.__code__, frames._FrameExecStrategy(skip, skip))
    return callback

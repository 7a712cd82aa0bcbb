"""What Dynamo lacks in older releases, and its private switches."""

from types import CodeType, ModuleType

import torch

from torch_ampdev._compat.patching import returning


def name_autocasts_type(contexts: ModuleType) -> None:
    """Dynamo asks the type of what a `__new__` returns, and before 2.12 knows none for autocast."""
    if "python_type" not in vars(contexts.AutocastModeVariable):
        contexts.AutocastModeVariable.python_type = returning(torch.autocast)


def hide_from_dynamo(code: CodeType) -> None:
    """As `torch.compiler.disable`, without importing Dynamo and at no cost for each call."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))

"""Reads off the Python stack what an op is part of.

Hooks would tell the same, but torch.compile traces them, and they would change what it computes.
"""

import dataclasses
import enum
import functools
import os
import sys
import sysconfig
import traceback
from types import FrameType
from typing import Any

import torch
from torch import nn

from torch_ampdev.numerics.module_names import ModuleNames
from torch_ampdev.numerics.traced_graphs import TracedGraphs

TORCH = os.path.dirname(torch.__file__) + os.sep
PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class _Role(enum.Enum):
    USER = enum.auto()
    INSTALLED = enum.auto()  # In site-packages, and neither torch nor this package.
    LIBRARY = enum.auto()
    TRACED_GRAPH = enum.auto()
    MODULE_CALL = enum.auto()
    OPTIMIZER_STEP = enum.auto()
    GRADIENT_CLIP = enum.auto()
    SCALER = enum.auto()
    DEEPSPEED_ENGINE = enum.auto()
    BACKWARD = enum.auto()
    CHECKPOINT = enum.auto()


_DEEPSPEED_ENGINES = ("/deepspeed/runtime/engine.py", "/torch_ampdev/deepspeed/engine.py")
_TORCH_ROLES = {
    ("nn/modules/module.py", "_wrapped_call_impl"): _Role.MODULE_CALL,
    ("optim/optimizer.py", "wrapper"): _Role.OPTIMIZER_STEP,
    ("autograd/graph.py", "_engine_run_backward"): _Role.BACKWARD,
    ("utils/checkpoint.py", "recompute_fn"): _Role.CHECKPOINT,
    ("utils/checkpoint.py", "backward"): _Role.CHECKPOINT,
}


@functools.lru_cache(maxsize=4096)
def _role(file: str, function: str) -> _Role:
    if file.endswith(_DEEPSPEED_ENGINES) and function in ("scale", "backward", "step"):
        return _Role.DEEPSPEED_ENGINE
    if file.startswith((TORCH, PACKAGE)):
        if file.endswith("grad_scaler.py") and function in ("scale", "unscale_", "step", "update"):
            return _Role.SCALER
        if file.endswith("clip_grad.py"):
            return _Role.GRADIENT_CLIP
        return _TORCH_ROLES.get((file.removeprefix(TORCH), function), _Role.LIBRARY)
    if file.startswith("<eval_with_key>"):
        return _Role.TRACED_GRAPH
    if "/site-packages/" in file or "/dist-packages/" in file:
        return _Role.INSTALLED
    is_standard = file.startswith((sysconfig.get_path("stdlib"), "<frozen"))
    return _Role.LIBRARY if is_standard else _Role.USER


@dataclasses.dataclass(slots=True)
class Callers:
    module: str | None = None
    file: str | None = None
    line: int | None = None
    user_file: str | None = None
    user_line: int | None = None
    optimizer: torch.optim.Optimizer | None = None
    scaler: torch.amp.GradScaler | None = None
    scaler_method: str | None = None
    engine: Any = None  # DeepSpeed's.
    engine_method: str | None = None
    is_clipping: bool = False
    is_recomputing: bool = False

    def note_line(self, role: _Role, file: str, line: int) -> None:
        if self.file is None and role in (_Role.USER, _Role.INSTALLED):
            self.file, self.line = file, line
        if self.user_file is None and role is _Role.USER:
            self.user_file, self.user_line = file, line


def caller_of_backward() -> FrameType | None:
    """The frame, on any thread, that waits for the running backward pass. None if several do."""
    waiting = [
        frame.f_back
        for top in sys._current_frames().values()
        for frame, _ in traceback.walk_stack(top)
        if _role(frame.f_code.co_filename, frame.f_code.co_name) is _Role.BACKWARD
    ]
    return waiting[0] if len(waiting) == 1 else None


def read_callers(frame: FrameType | None, names: ModuleNames, graphs: TracedGraphs) -> Callers:
    """Walk outwards, and stop as soon as the module and the user's line are known."""
    callers = Callers()
    modules: list[nn.Module] = []
    traced_ids: tuple[int, ...] = ()
    while frame is not None and (callers.module is None or callers.user_file is None):
        code = frame.f_code
        role = _role(code.co_filename, code.co_name)
        if role is _Role.LIBRARY:
            pass
        elif role is _Role.USER or (role is _Role.INSTALLED and callers.file is None):
            callers.note_line(role, code.co_filename, frame.f_lineno)
        elif role is _Role.TRACED_GRAPH:
            origin = graphs.origin(frame)
            if not modules:
                traced_ids += origin.module_ids
            for file, line, function in origin.frames:
                callers.note_line(_role(file, function), file, line)
        elif role is _Role.MODULE_CALL and callers.module is None:
            modules.insert(0, frame.f_locals["self"])
            callers.module = names.known(modules[0]) if len(modules) == 1 else None
        elif role is _Role.OPTIMIZER_STEP and not modules:
            # A closure runs inside the step, but with gradients on.
            if not torch.is_grad_enabled() or callers.file is None:
                callers.optimizer = frame.f_locals["args"][0]
        elif role is _Role.SCALER and not modules:
            callers.scaler, callers.scaler_method = frame.f_locals["self"], code.co_name
        elif role is _Role.DEEPSPEED_ENGINE and not modules:
            callers.engine, callers.engine_method = frame.f_locals["self"], code.co_name
            callers.note_line(_Role.INSTALLED, code.co_filename, frame.f_lineno)
        elif role is _Role.GRADIENT_CLIP:
            callers.is_clipping = True
        elif role is _Role.CHECKPOINT:
            callers.is_recomputing = True
        elif role is _Role.BACKWARD:
            break
        frame = frame.f_back
    if modules and callers.module is None:
        callers.module = names.innermost(modules)
    # Only now have the names inside the compiled module been learnt.
    traced_names = (name for name in map(names.known_by_id, traced_ids) if name is not None)
    callers.module = next(traced_names, callers.module)
    return callers

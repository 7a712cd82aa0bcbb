"""Reads off the Python stack what an allocation is for."""

import traceback
from types import FrameType
from typing import NamedTuple

from torch_ampdev.fit.measurement import Kind, Phase
from torch_ampdev.numerics.call_stack import PACKAGE, TORCH, Callers

_GATHERS_WEIGHTS = ("unshard", "all_gather", "alloc_storage")


class Site(NamedTuple):
    step: int
    phase: Phase
    kind: Kind  # Until the block turns up as a parameter, a gradient or an optimizer's state.
    module: str | None
    file: str | None
    line: int | None


def site_of(frame: FrameType | None, callers: Callers, step: int, in_backward: bool) -> Site:
    kind = _kind_by_torch_frames(frame, in_backward)
    phase: Phase = "forward"
    if callers.optimizer or callers.is_clipping or callers.scaler_method in ("unscale_", "step"):
        phase, kind = "optimizer step", "workspace"
    elif in_backward:
        phase = "backward"
    elif kind and callers.module is None:
        phase = "setup"
    file, line = callers.file, callers.line
    if phase == "setup" and callers.user_file:  # A library's `to` says nothing.
        file, line = callers.user_file, callers.user_line
    return Site(step, phase, kind or "activations", callers.module, file, line)


def _kind_by_torch_frames(frame: FrameType | None, in_backward: bool) -> Kind | None:
    """Copies of weights and gradients that no module holds for long, or under no name."""
    kind: Kind | None = None
    for caller, _ in traceback.walk_stack(frame) if frame else ():
        file, function = caller.f_code.co_filename, caller.f_code.co_name
        if not file.startswith((TORCH, PACKAGE)) or function in ("forward", "_call_impl"):
            break
        file = file.removeprefix(TORCH)
        if file.startswith("nn/modules/") and function in ("_apply", "__init__"):
            return "weights"
        if file.startswith("distributed/fsdp/"):
            if any(word in function for word in _GATHERS_WEIGHTS):
                return "weights"
            kind = "gradients" if in_backward else kind
        elif file == "nn/parallel/distributed.py" and function != "_run_ddp_forward":
            kind = "gradients"  # DDP's buckets.
    return kind

"""Hazards: what goes on here, and would not go well on a GPU."""

import os
import re
import sys
import warnings
from types import FrameType

import torch

from torch_ampdev._errors import raise_by_name
from torch_ampdev._native import _C, device_type

_NOT_THE_USERS = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))
_NUMBER = re.compile(r"-?\d+")


class HazardWarning(UserWarning):
    """The program runs here, but a GPU would refuse it or get it wrong."""


class _Hazard(str):
    """Python shows each text once for a line. Another index or size is not another hazard."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and _NUMBER.sub("", self) == _NUMBER.sub("", other)

    def __hash__(self) -> int:
        return hash(_NUMBER.sub("", self))


def warn(message: str) -> None:
    """Warn once for each line of the user's code. In strict mode, raise."""
    if _C.is_strict():
        raise HazardWarning(message)
    frame = _users_frame()
    warnings.warn_explicit(
        _Hazard(message),
        HazardWarning,
        frame.f_code.co_filename,
        frame.f_lineno,
        module=frame.f_globals.get("__name__", "<string>"),
        registry=frame.f_globals.setdefault("__warningregistry__", {}),
    )


def refuse(error: Exception) -> None:
    """For what a GPU refuses and an earlier release ran. Under "ampdev" it only warns."""
    if device_type == "cuda":
        raise error
    _C.warn_of_refusal(str(error))


def _is_users_file(name: str) -> bool:
    return not name.startswith((*_NOT_THE_USERS, "<eval_with_key>"))  # That is a traced graph.


def _outside_torch(frame: FrameType | None) -> FrameType | None:
    while frame and not _is_users_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def _users_frame() -> FrameType:
    """The nearest caller outside torch. Autograd's thread has none, so it is backward's caller."""
    if frame := _outside_torch(sys._getframe()):
        return frame
    for top in sys._current_frames().values():
        if top.f_code.co_name == "_engine_run_backward" and (frame := _outside_torch(top)):
            return frame
    return sys._getframe()


def _users_line() -> str:
    frame = _users_frame()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


_C.set_hazard_handlers(warn, _users_line, raise_by_name)
_C.set_frame_finders(_is_users_file, _users_frame)

"""Hazards: what goes on here, and would not go well on a GPU."""

import os
import sys
import warnings

import torch

from torch_ampdev._native import _C, device_type

_NOT_THE_USERS = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))


class HazardWarning(UserWarning):
    """The program runs here, but a GPU would refuse it or get it wrong."""


def warn(message: str) -> None:
    """Warn at the nearest line outside torch, so that Python shows it once for each such line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, HazardWarning, stacklevel=level)


def refuse(error: Exception) -> None:
    """For what a GPU refuses and an earlier release ran. Under "ampdev" it only warns."""
    if device_type == "cuda":
        raise error
    _C.warn_of_refusal(str(error))


_C.set_hazard_handler(warn)

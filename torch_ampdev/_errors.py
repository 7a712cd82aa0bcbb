"""Errors with the name of a GPU's, which are also the type that an earlier release raised."""

import builtins
from typing import NoReturn

import torch


class AcceleratorError(torch.AcceleratorError, builtins.IndexError):
    """A device-side assert for a bad index."""

    error_code = 710  # cudaErrorAssert


class RuntimeError(NotImplementedError):
    """A dtype that CUDA refuses in words of its own."""


class IndexError(builtins.IndexError, builtins.RuntimeError):
    """A dimension that does not exist."""


def raise_by_name(name: str, message: str) -> NoReturn:
    raise globals()[name](message)

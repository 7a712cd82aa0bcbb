"""Who is told that there is Triton.

A library that asks torch should take its plain path, which is far faster than an interpreted
kernel. torch's tracers ask only whether a program's own kernels can be put in a graph.
"""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch.utils import _triton

from torch_ampdev._compat.patching import replace, returning
from torch_ampdev._import_hooks import when_imported
from torch_ampdev._native import device_type

_TRACERS = (
    "torch._dynamo.",
    "torch._export.",
    "torch._functorch.",
    "torch._higher_order_ops.",
    "torch.utils._triton",
)


def install() -> None:
    is_installed = _triton.has_triton_package
    if device_type == "cuda":
        answer = _by_caller(is_installed, returning(False))
        replace(_triton, has_triton=answer, has_triton_package=answer)
    else:
        replace(_triton, has_triton=_by_caller(is_installed, _triton.has_triton))
        when_imported("torch._higher_order_ops.triton_kernel_wrap", _skip_autocast_and_autograd)


def _by_caller(for_tracers: Callable[[], bool], for_others: Callable[..., bool]) -> Any:
    def answer(*args: Any, **kwargs: Any) -> bool:
        # Dynamo traces this for a program that asks, and cannot trace a look at the stack.
        caller = {} if torch.compiler.is_dynamo_compiling() else sys._getframe(1).f_globals
        if caller.get("__name__", "").startswith(_TRACERS):
            return for_tracers()
        return for_others(*args, **kwargs)

    return answer


def _skip_autocast_and_autograd(module: ModuleType) -> None:
    """As the ops that stand for a kernel in a graph do on CUDA."""
    for op in (module.triton_kernel_wrapper_mutation, module.triton_kernel_wrapper_functional):
        for key in ("AutocastPrivateUse1", "AutogradPrivateUse1"):
            op.fallthrough(getattr(torch._C.DispatchKey, key))

"""Triton kernels on the device: Triton compiles each for the card, and then we interpret it.

The compiled code never runs. Compiling gives the card's errors and limits, such as a type that it
lacks or too much shared memory.
"""

import importlib
import sys
import warnings
from typing import Any

import torch
import triton

from torch_ampdev._compat.triton import check_release
from torch_ampdev._native import device_type


def install() -> None:
    # `triton.runtime.driver` names an object that hides this module.
    module: Any = importlib.import_module("triton.runtime.driver")
    create_driver: Any = getattr(module, "_create_driver", None)  # Importing any release must work.

    def create_our_driver() -> Any:
        if device_type != "cuda" and _has_real_gpu():
            return create_driver()
        check_release()
        from torch_ampdev.libraries.triton import autotune, driver

        autotune.install()
        driver.follow_the_card()
        return driver.Driver()

    module._create_driver = create_our_driver
    if interpreter := sys.modules.get("triton.runtime.interpreter"):
        _warn_of_narrow_floats(interpreter.InterpretedFunction)


def _has_real_gpu() -> bool:
    return any(backend.driver.is_active() for backend in triton.backends.backends.values())


def _warn_of_narrow_floats(kernel_type: Any) -> None:
    """`TRITON_INTERPRET=1` still means Triton's plain interpreter, in which a debugger works."""
    run = kernel_type.run

    def warn_and_run(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        if any(map(_is_bf16_or_fp8, (*args, *kwargs.values()))):
            warnings.warn(
                "With TRITON_INTERPRET=1, Triton computes wrongly in bf16 and fp8. Unset it: "
                "torch_ampdev runs kernels without it, and gives a GPU's results.",
                stacklevel=3,
            )
        return run(kernel, *args, **kwargs)

    kernel_type.run = warn_and_run


def _is_bf16_or_fp8(value: Any) -> bool:
    is_ours = isinstance(value, torch.Tensor) and value.device.type == device_type
    return is_ours and str(value.dtype).startswith(("torch.bfloat16", "torch.float8"))

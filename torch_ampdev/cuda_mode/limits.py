"""What needs a real GPU: errors that say so, and settings that make libraries use PyTorch."""

import os
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from torch_ampdev._compat.patching import provide

_PLAIN_PATH = "Use the library's plain PyTorch path."


def install() -> None:
    _refuse_driver_features()
    # torch would run some of its own ops as Triton or CuTe kernels.
    os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
    # Transformers would download compiled kernels for a "cuda" device.
    os.environ.setdefault("USE_HUB_KERNELS", "0")


def _refusal(feature: str, way_out: str) -> Callable[..., NoReturn]:
    """A stand-in for a function that needs a real GPU."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            f"{feature} cannot work on torch_ampdev's emulated GPU. {way_out}"
        )

    return refuse


def _when_on(refuse: Callable[..., NoReturn]) -> Callable[..., None]:
    """A stand-in for a switch. Turning it off needs no GPU."""
    return lambda is_on, *_, **__: refuse() if is_on else None


def _refuse_driver_features() -> None:
    raw = _refusal("Raw CUDA handles and allocators", _PLAIN_PATH)
    tuning = _refusal("TunableOp", "Leave it off.")
    provide(
        torch._C,
        _cuda_tunableop_enable=_when_on(tuning),
        _cuda_tunableop_read_file=tuning,
        _cuda_tunableop_set_numerical_check_tolerances=tuning,
        _nccl_init_rank=_refusal("Raw NCCL communicators", "Use torch.distributed."),
        _cuda_getCurrentBlasHandle=raw,
        _cuda_getCurrentSolverHandle=raw,
        _cuda_changeCurrentAllocator=raw,
    )

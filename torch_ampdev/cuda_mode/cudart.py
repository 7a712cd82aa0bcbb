"""The few functions of CUDA's runtime library that `torch.cuda.cudart()` offers."""

import enum
import types

import torch

from torch_ampdev import ampdev
from torch_ampdev._compat.patching import replace, returning
from torch_ampdev._native import _C


class cudaError(enum.IntEnum):
    success = 0
    invalid_value = 1
    memory_allocation = 2
    already_registered = 712
    not_registered = 713
    unknown = 999

    @classmethod
    def _missing_(cls, value: object) -> "cudaError":
        return cls.unknown


_TEXTS = {
    cudaError.success: "no error",
    cudaError.invalid_value: "invalid argument",
    cudaError.memory_allocation: "out of memory",
    cudaError.already_registered: "part or all of the requested memory range is already mapped",
    cudaError.not_registered: "pointer does not correspond to a registered memory region",
    cudaError.unknown: "unknown error",
}


def install() -> None:
    library = types.SimpleNamespace(
        cudaError=cudaError,
        cudaGetErrorString=lambda error: _TEXTS[cudaError(error)],
        cudaHostRegister=_register,
        cudaHostUnregister=_unregister,
        cudaMemGetInfo=ampdev.mem_get_info,
        cudaProfilerStart=returning(cudaError.success),
        cudaProfilerStop=returning(cudaError.success),
    )
    replace(torch.cuda, _cudart=library)


def _register(address: int, size: int, flags: int) -> cudaError:
    if address == 0 or size == 0:
        return cudaError.invalid_value
    return cudaError.success if _C.pin(address, size) else cudaError.already_registered


def _unregister(address: int) -> cudaError:
    return cudaError.success if _C.unpin(address) else cudaError.not_registered

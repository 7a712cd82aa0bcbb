"""The legacy tensor types, such as `torch.ampdev.FloatTensor`."""

import warnings
from typing import Any

import torch

from torch_ampdev._native import device_type
from torch_ampdev.ampdev._utils import DeviceLike, existing_device

_has_warned = False


def _warn_of_old_constructors() -> None:
    """Once in a process, as torch does, in the words that programs filter on."""
    global _has_warned
    if not _has_warned or torch.is_warn_always_enabled():
        _has_warned = True
        warnings.warn(
            "The torch.cuda.*DtypeTensor constructors are no longer recommended. Use a function "
            "such as torch.tensor(data, dtype=*, device='cuda').",
            stacklevel=3,
        )


class _TensorType(type):
    dtype: torch.dtype
    layout = torch.strided
    is_sparse = False
    is_cuda = device_type == "cuda"

    def __instancecheck__(cls, instance: object) -> bool:
        return (
            isinstance(instance, torch.Tensor)
            and instance.device.type == device_type
            and (instance.dtype, instance.layout) == (cls.dtype, cls.layout)
        )

    def __call__(cls, *args: Any, device: DeviceLike = None, **kwargs: Any) -> torch.Tensor:
        if cls.is_cuda:
            _warn_of_old_constructors()
        # Tensor.new takes the same arguments: sizes, a sequence, a storage or a tensor.
        like = torch.empty(0, dtype=cls.dtype, device=existing_device(device))
        return like.new(*args, **kwargs)

    def __repr__(cls) -> str:
        return f"<class '{cls.__name__}'>"


def _tensor_type(name: str, dtype: torch.dtype) -> _TensorType:
    # Tensor.type(cls) parses the class's C-level name, so that must be the dotted one.
    namespace = {"dtype": dtype, "__module__": __name__, "__qualname__": name}
    return _TensorType(f"torch.{device_type}.{name}", (), namespace)


BFloat16Tensor = _tensor_type("BFloat16Tensor", torch.bfloat16)
BoolTensor = _tensor_type("BoolTensor", torch.bool)
ByteTensor = _tensor_type("ByteTensor", torch.uint8)
CharTensor = _tensor_type("CharTensor", torch.int8)
DoubleTensor = _tensor_type("DoubleTensor", torch.float64)
FloatTensor = _tensor_type("FloatTensor", torch.float32)
HalfTensor = _tensor_type("HalfTensor", torch.float16)
IntTensor = _tensor_type("IntTensor", torch.int32)
LongTensor = _tensor_type("LongTensor", torch.int64)
ShortTensor = _tensor_type("ShortTensor", torch.int16)

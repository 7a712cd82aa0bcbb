"""The legacy storage types, such as `torch.ampdev.FloatStorage`."""

from typing import Any

import torch

from torch_ampdev._native import device_type


class _StorageType(type):
    dtype: torch.dtype

    def __instancecheck__(cls, instance: object) -> bool:
        return (
            isinstance(instance, torch.TypedStorage)
            and instance._untyped_storage.device.type == device_type
            and instance.dtype == cls.dtype
        )

    def __call__(cls, *args: Any, wrap_storage: Any = None) -> torch.TypedStorage:
        """It takes a size or a sequence."""
        if wrap_storage is not None:
            return torch.TypedStorage(wrap_storage=wrap_storage, dtype=cls.dtype)
        return torch.empty(0, dtype=cls.dtype, device=device_type).new(*args).storage()


def _storage_type(name: str, dtype: torch.dtype) -> _StorageType:
    return _StorageType(name, (), {"dtype": dtype, "__module__": "torch.ampdev"})


BFloat16Storage = _storage_type("BFloat16Storage", torch.bfloat16)
BoolStorage = _storage_type("BoolStorage", torch.bool)
ByteStorage = _storage_type("ByteStorage", torch.uint8)
CharStorage = _storage_type("CharStorage", torch.int8)
ComplexDoubleStorage = _storage_type("ComplexDoubleStorage", torch.complex128)
ComplexFloatStorage = _storage_type("ComplexFloatStorage", torch.complex64)
DoubleStorage = _storage_type("DoubleStorage", torch.float64)
FloatStorage = _storage_type("FloatStorage", torch.float32)
HalfStorage = _storage_type("HalfStorage", torch.float16)
IntStorage = _storage_type("IntStorage", torch.int32)
LongStorage = _storage_type("LongStorage", torch.int64)
ShortStorage = _storage_type("ShortStorage", torch.int16)

"""Triton's number formats in NumPy, with a GPU's conversions.

NumPy has no bf16 or fp8, so the interpreter holds their bits in unsigned integers.
"""

import functools
from typing import Any

import numpy as np
import torch
from triton.runtime.interpreter import TensorHandle, _get_np_dtype

_HELD_AS_BITS = {"bf16": torch.bfloat16, "fp8e4nv": torch.float8_e4m3fn, "fp8e5": torch.float8_e5m2}
_TORCH_DTYPES = {"fp16": torch.float16, "fp32": torch.float32, **_HELD_AS_BITS}
_NUMPY_DTYPES: dict[str, np.dtype] = {}


def numpy_dtype(dtype: Any) -> np.dtype:
    """Triton's own lookup builds its table on each call."""
    if dtype.name not in _NUMPY_DTYPES:
        _NUMPY_DTYPES[dtype.name] = _get_np_dtype(dtype)
    return _NUMPY_DTYPES[dtype.name]


def decode(handle: Any) -> np.ndarray:
    """The values, exactly, in a dtype that NumPy can compute with."""
    name = handle.dtype.name
    return _all_values(name)[handle.data] if name in _HELD_AS_BITS else handle.data


def encode(values: np.ndarray, dtype: Any, toward_zero: bool = False) -> Any:
    """The values as a handle of `dtype`, rounded once."""
    storage = numpy_dtype(dtype)
    is_held_as_bits = dtype.name in _HELD_AS_BITS
    if toward_zero or (is_held_as_bits and values.dtype != np.float32):
        values = _round(values.astype(np.float64), dtype, toward_zero)
    if is_held_as_bits:
        target = _HELD_AS_BITS[dtype.name]
        floats = torch.from_numpy(values.astype(np.float32))
        if dtype.is_fp8():  # Unlike torch's, Triton's conversion saturates, even an infinity.
            floats.clamp_(-torch.finfo(target).max, torch.finfo(target).max)
        bits = torch.uint8 if dtype.is_fp8() else torch.uint16
        values = floats.to(target).view(bits).numpy()
    elif values.dtype.kind == "f" and storage.kind in "iu":
        values = _saturate(values, storage)
    return TensorHandle(values.astype(storage, copy=False), dtype)


def cut_to_tf32(values: np.ndarray) -> np.ndarray:
    return (values.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


@functools.cache
def _all_values(name: str) -> np.ndarray:
    dtype = _HELD_AS_BITS[name]
    bits = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}")
    return torch.from_numpy(bits).view(dtype).float().numpy()


def _round(values: np.ndarray, dtype: Any, toward_zero: bool) -> np.ndarray:
    lowest = 2 - dtype.exponent_bias
    unit = np.ldexp(1.0, np.maximum(np.frexp(values)[1], lowest) - 1 - dtype.fp_mantissa_width)
    if not toward_zero:
        return np.rint(values / unit) * unit
    largest = torch.finfo(_TORCH_DTYPES[dtype.name]).max
    cut = np.clip(np.trunc(values / unit) * unit, -largest, largest)
    return np.where(np.isinf(values), values, cut)


def _saturate(values: np.ndarray, storage: np.dtype) -> np.ndarray:
    """A GPU converts to 16 bits or more, clamps to their range, and takes NaN for zero."""
    wide = np.dtype(f"{storage.kind}{max(storage.itemsize, 2)}")
    limits = np.iinfo(wide)
    values = np.nan_to_num(values.astype(np.float64))
    converted = np.maximum(values, limits.min).astype(wide)
    return np.where(values >= limits.max, wide.type(limits.max), converted)

"""`tl.dot` and `tl.dot_scaled`."""

from typing import Any

import numpy as np
import triton.language as tl

from torch_ampdev.libraries.triton.formats import cut_to_tf32, decode, encode

_FP4_MAGNITUDES = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)
_FP4_VALUES = np.concatenate([_FP4_MAGNITUDES, -_FP4_MAGNITUDES])


def dot(a: Any, b: Any, total: Any, is_tf32: bool) -> Any:
    # float64 holds any sum of int8 products, and NumPy's product of integers is slow.
    wide: Any = np.float32 if total.dtype in (tl.float16, tl.float32) else np.float64
    left, right = (decode(operand).astype(wide) for operand in (a, b))
    if is_tf32 and a.dtype == tl.float32:
        left, right = cut_to_tf32(left), cut_to_tf32(right)
    product = left @ right
    if total.dtype.is_int():
        product = product.astype(np.int64)
    return encode(product + total.data, total.dtype.scalar)


def dot_scaled(
    a: Any,
    a_scale: Any,
    a_format: Any,
    b: Any,
    b_scale: Any,
    b_format: Any,
    fast_math: bool,
    a_packs_k: bool,
    b_packs_k: bool,
    total: Any,
) -> Any:
    left = _scaled(decode(a), a_scale, a_packs_k)
    right = _scaled(decode(b).swapaxes(-1, -2), b_scale, b_packs_k).swapaxes(-1, -2)
    return encode(left @ right + total.data, total.dtype.scalar)


def _scaled(values: np.ndarray, scale: Any, packs_k: bool) -> np.ndarray:
    """An operand in fp32. Its last axis is the one that is summed."""
    if values.dtype == np.uint8:  # A byte holds two fp4 values, the low bits first.
        axis = -1 if packs_k else -2
        shape = list(values.shape)
        shape[axis] *= 2
        values = _FP4_VALUES[np.stack([values & 15, values >> 4], axis).reshape(shape)]
    values = values.astype(np.float32)
    if scale is None:
        return values
    factors = decode(scale)
    if scale.dtype.is_int():
        exponents = factors.view(np.uint8).astype(np.int32)
        factors = np.where(exponents == 255, np.nan, np.ldexp(np.float32(1), exponents - 127))
    return values * factors.repeat(values.shape[-1] // factors.shape[-1], -1)

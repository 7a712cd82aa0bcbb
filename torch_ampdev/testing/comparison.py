"""Compares tensors, arrays and numbers element by element, on the CPU."""

import numbers
from typing import Any

import torch


def is_array(value: object) -> bool:
    """Whether it is a tensor, or a NumPy array of numbers."""
    if isinstance(value, torch.Tensor):
        return True
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    return kind in tuple("biufc") and not isinstance(value, numbers.Number)


def holds_arrays(value: object) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    return any(map(holds_arrays, value)) if isinstance(value, list | tuple) else is_array(value)


def is_numeric(value: object) -> bool:
    """Whether `as_cpu_tensor` takes it."""
    if isinstance(value, list | tuple):
        return not holds_arrays(value) and all(map(is_numeric, value))
    return is_array(value) or isinstance(value, numbers.Number)


def as_cpu_tensor(value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value.dequantize() if value.is_quantized else value.detach().cpu().to_dense()
    if hasattr(value, "dtype"):
        return torch.as_tensor(value.copy(), device="cpu")  # The copy has no negative strides.
    inferred = torch.tensor(value, device="cpu")
    if _is_exact(inferred):
        return inferred
    return torch.tensor(value, dtype=_widest_dtype(inferred), device="cpu")


def _is_exact(tensor: torch.Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())


def _widest_dtype(*tensors: torch.Tensor) -> torch.dtype:
    return torch.complex128 if any(t.is_complex() for t in tensors) else torch.float64


def is_close(a: torch.Tensor, b: torch.Tensor, tolerance: float) -> torch.Tensor:
    if _is_exact(a) and _is_exact(b):
        return a.long() == b.long()
    wide = _widest_dtype(a, b)
    a, b = a.to(wide), b.to(wide)
    allowed = tolerance * torch.maximum(a.abs(), b.abs()).clamp(min=1)
    is_near = a.isfinite() & b.isfinite() & ((a - b).abs() <= allowed)
    return is_near | (a == b) | (a.isnan() & b.isnan())


def is_within(a: torch.Tensor, b: torch.Tensor, distance: float) -> torch.Tensor:
    """Floats of two dtypes are also equal if one of them rounds to the other."""
    if _is_exact(a) and _is_exact(b):
        low, high = torch.minimum(a.long(), b.long()), torch.maximum(a.long(), b.long())
        return (high - low >= 0) & (high - low <= distance)  # A difference may wrap around.
    wide = _widest_dtype(a, b)
    x, y = a.to(wide), b.to(wide)
    is_near = ((x - y).abs() <= distance) | (x == y) | (x.isnan() & y.isnan())
    if a.is_floating_point() and b.is_floating_point():
        is_rounded = (x == b.to(a.dtype).to(wide)) | (y == a.to(b.dtype).to(wide))
        is_near |= is_rounded & x.isfinite() & y.isfinite()
    return is_near


def describe(wrong: torch.Tensor, a: torch.Tensor, b: torch.Tensor, tolerance: float) -> str | None:
    if not wrong.any():
        return None
    first = tuple(wrong.nonzero()[0].tolist())
    return (
        f"{int(wrong.sum())} of {a.numel()} elements differ, at a tolerance of {tolerance}."
        f" The first is at {first}: {a[first].item()} and {b[first].item()}."
    )

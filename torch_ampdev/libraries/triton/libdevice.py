"""CUDA's math library, by the names of its symbols. Floats come in as float64."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

Function = Callable[..., np.ndarray]


def find(symbol: str) -> Function | None:
    name = symbol.removeprefix("__nv_").removeprefix("fast_")
    if match := re.fullmatch(r"(?:float|double)2u?(?:int|ll)_r(.)", name):
        return {"n": np.rint, "z": np.trunc, "u": np.ceil, "d": np.floor}[match[1]]
    if re.fullmatch(r"\w+2(float|double)_rn", name):
        return np.asarray
    if match := re.fullmatch(r"[fd](add|sub|mul|div|rcp|r?sqrt)_rn", name):
        name = match[1]
    name = name.removesuffix("_rn")
    # A suffix names the type: float, double or long long.
    return _FUNCTIONS.get(name) or _FUNCTIONS.get(re.sub(r"(f|d|ll)$", "", name))


def fma(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    return (x.astype(np.longdouble) * y + z).astype(np.float64)


def multiply_high(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The upper half of a product of integers."""
    wide = object if x.itemsize == 8 else f"{x.dtype.kind}8"
    return (x.astype(wide) * y.astype(wide) >> 8 * x.itemsize).astype(x.dtype)


def _from_torch(function: Callable[..., torch.Tensor]) -> Function:
    return lambda x: function(torch.from_numpy(x.astype(np.float64))).numpy()


def _on_bits(function: Callable[[str], int]) -> Function:
    """`function` gets a number's binary digits."""

    def apply(x: np.ndarray) -> np.ndarray:
        results = [function(np.binary_repr(int(value), 8 * x.itemsize)) for value in x.flat]
        return np.array(results, np.uint64).reshape(x.shape)

    return apply


def _round_half_away(x: np.ndarray) -> np.ndarray:
    whole = np.trunc(x)
    return np.copysign(np.abs(whole) + (np.abs(x - whole) >= 0.5), x)


def _gamma(x: np.ndarray) -> np.ndarray:
    sign = np.where(x < 0, np.sign(_sin_pi(x)), np.copysign(1, x))
    return sign * np.exp(_FUNCTIONS["lgamma"](x))


def _sin_pi(x: np.ndarray) -> np.ndarray:
    whole = np.rint(x)
    return np.sin(np.pi * (x - whole)) * (1 - 2 * (whole % 2))


def _remainder(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    is_defined = np.isfinite(x) & (y != 0)
    return np.vectorize(math.remainder)(np.where(is_defined, x, np.nan), y)


def _norm(*parts: np.ndarray) -> np.ndarray:
    return functools.reduce(np.hypot, parts)


_AS_IN_NUMPY = """
    abs add cbrt ceil copysign cos cosh exp exp2 expm1 fabs floor fmod hypot isfinite isinf isnan
    ldexp log log10 log1p log2 rint signbit sin sinh sqrt tan tanh trunc
"""
_AS_IN_TORCH = "acos acosh asin asinh atan atanh erf erfc erfinv lgamma"

_FUNCTIONS: dict[str, Any] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    **{name: _from_torch(getattr(torch, name)) for name in _AS_IN_TORCH.split()},
    **dict.fromkeys(("nearbyint", "llrint"), np.rint),
    **dict.fromkeys(("round", "llround"), _round_half_away),
    **dict.fromkeys(("div", "fdivide"), np.divide),
    **dict.fromkeys(("pow", "powi"), np.power),
    **dict.fromkeys(("mulhi", "umulhi", "mul64hi", "umul64hi"), multiply_high),
    **dict.fromkeys(("norm3d", "norm4d"), _norm),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *parts: 1 / _norm(*parts)),
    "atan2": np.arctan2,
    "brev": _on_bits(lambda bits: int(bits[::-1], 2)),
    "clz": _on_bits(lambda bits: len(bits) - len(bits.lstrip("0"))),
    "cospi": lambda x: _sin_pi(np.fmod(x, 2) + 0.5),
    "cyl_bessel_i0": _from_torch(torch.special.i0),
    "cyl_bessel_i1": _from_torch(torch.special.i1),
    "erfcinv": _from_torch(lambda x: -torch.special.ndtri(x / 2) / math.sqrt(2)),
    "erfcx": _from_torch(torch.special.erfcx),
    "exp10": lambda x: 10.0**x,
    "fdim": lambda x, y: np.where(x <= y, 0, x - y),
    "ffs": _on_bits(lambda bits: bits[::-1].find("1") + 1),
    "finite": np.isfinite,
    "fma": fma,
    "ilogb": lambda x: np.where(np.isnan(x), -np.inf, _FUNCTIONS["logb"](x)),
    "j0": _from_torch(torch.special.bessel_j0),
    "j1": _from_torch(torch.special.bessel_j1),
    "llabs": np.abs,
    "logb": lambda x: np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log2(np.abs(x))),
    "mul": np.multiply,
    "nextafter": np.nextafter,
    "nextafterf": lambda x, y: np.nextafter(x.astype(np.float32), y.astype(np.float32)),
    "normcdf": _from_torch(lambda x: torch.erfc(-x / math.sqrt(2)) / 2),
    "normcdfinv": _from_torch(torch.special.ndtri),
    "popc": _on_bits(lambda bits: bits.count("1")),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "rcp": np.reciprocal,
    "remainder": _remainder,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "saturate": lambda x: np.fmin(np.fmax(x, 0), 1),
    "scalbn": np.ldexp,
    "sinpi": _sin_pi,
    "sub": np.subtract,
    "tgamma": _gamma,
    "y0": _from_torch(torch.special.bessel_y0),
    "y1": _from_torch(torch.special.bessel_y1),
}

"""A base class for tests, and the way to run a file of them."""

import contextlib
import numbers
import random
import unittest
from typing import Any

import expecttest
import torch

from torch_ampdev._native import _C
from torch_ampdev.testing import comparison

__all__ = ["TestCase", "run_tests"]

__unittest = True  # Keeps these frames out of unittest's and pytest's tracebacks.

_16_BIT_FLOATS = (torch.float16, torch.bfloat16)


class TestCase(expecttest.TestCase):
    """Starts each test with its generators at `seed` and the overflow flags clear."""

    seed = 0
    # The defaults of `assertEqual`.
    precision = 1e-5
    exact_dtype = False

    def run(self, result: unittest.TestResult | None = None) -> unittest.TestResult | None:
        # Not in setUp, which a subclass may replace.
        torch.manual_seed(self.seed)
        random.seed(self.seed)
        with contextlib.suppress(ImportError):
            import numpy

            numpy.random.seed(self.seed)
        _C.clear_overflow_flags()
        return super().run(result)

    def assertEqual(
        self,
        first: Any,
        second: Any,
        msg: Any = None,
        message: str | None = None,
        allow_inf: bool = False,
        exact_dtype: bool | None = None,
        *,
        prec: float | None = None,
    ) -> None:
        """unittest's check, except that tensors and arrays may differ by `prec`, absolutely.

        They may be on any device, and in lists, tuples and dicts. Other numbers may differ only if
        `prec` is given. A number in the third place is `prec`, as in torch_npu. Infinities must be
        equal, whatever `allow_inf` says.
        """
        if isinstance(msg, numbers.Real) and prec is None:
            msg, prec = None, float(msg)
        msg = message or msg
        if prec is None and not comparison.holds_arrays([first, second]):
            return super().assertEqual(first, second, msg)
        if comparison.is_numeric(first) and comparison.is_numeric(second):
            checks_dtype = self.exact_dtype if exact_dtype is None else exact_dtype
            return self._assert_within(first, second, prec, checks_dtype, msg)
        if isinstance(first, dict) and isinstance(second, dict):
            super().assertEqual(first.keys(), second.keys(), msg)
            first, second = list(first.values()), [second[key] for key in first]
        if not all(isinstance(x, list | tuple) or comparison.is_array(x) for x in (first, second)):
            return super().assertEqual(first, second, msg)
        super().assertEqual(len(first), len(second), msg or "The lengths differ.")
        for pair in zip(first, second, strict=True):
            TestCase.assertEqual(self, *pair, message=msg, exact_dtype=exact_dtype, prec=prec)

    def assertNotEqual(
        self,
        first: Any,
        second: Any,
        msg: Any = None,
        message: str | None = None,
        *,
        prec: float | None = None,
    ) -> None:
        """The opposite of `assertEqual`, but for single elements, which unittest can compare."""
        if isinstance(msg, numbers.Real) and prec is None:
            msg, prec = None, float(msg)
        if prec is None:
            # Several elements have no truth value.
            with contextlib.suppress(RuntimeError, ValueError):
                return super().assertNotEqual(first, second, message or msg)
        try:
            self.assertEqual(first, second, prec=prec)
        except self.failureException:
            return
        self.fail(self._formatMessage(message or msg, f"{first} == {second}"))

    def _assert_within(
        self, x: Any, y: Any, prec: float | None, checks_dtype: bool, msg: Any
    ) -> None:
        a, b = comparison.as_cpu_tensor(x), comparison.as_cpu_tensor(y)
        if a.numel() == b.numel() == 1:
            b = b.reshape(a.shape)  # As for `==`, one element is a number, whatever its shape.
        distance = self.precision if prec is None else prec
        fault = _mismatch(x, y, a, b, checks_dtype) or comparison.describe(
            ~comparison.is_within(a, b, distance), a, b, distance
        )
        if fault:
            self.fail(self._formatMessage(msg, fault))

    def assertRtolEqual(
        self,
        x: Any,
        y: Any,
        prec: float = 1e-4,
        prec16: float = 1e-3,
        auto_trans_dtype: bool = False,
        message: str | None = None,
    ) -> None:
        """Check that every pair of elements is within `prec`, absolutely or relatively.

        16-bit floats get `prec16`. Integers, inf and NaN must match exactly, and so must shapes and
        dtypes, though a Python number takes the other's dtype. Lists and tuples go item by item.
        With `auto_trans_dtype`, `x` is first cast to the dtype of `y`.
        """
        if isinstance(x, (list, tuple)) and isinstance(y, (list, tuple)):
            self.assertEqual(len(x), len(y), self._formatMessage(message, "The lengths differ."))
            for x_item, y_item in zip(x, y, strict=True):
                self.assertRtolEqual(x_item, y_item, prec, prec16, auto_trans_dtype, message)
            return

        a, b = comparison.as_cpu_tensor(x), comparison.as_cpu_tensor(y)
        if auto_trans_dtype and hasattr(y, "dtype"):
            x = a = a.to(b.dtype)
        is_16_bit = a.dtype in _16_BIT_FLOATS or b.dtype in _16_BIT_FLOATS
        tolerance = prec16 if is_16_bit else prec
        fault = _mismatch(x, y, a, b, checks_dtype=True) or comparison.describe(
            ~comparison.is_close(a, b, tolerance), a, b, tolerance
        )
        if fault:
            self.fail(self._formatMessage(message, fault))


def run_tests(argv: list[str] | None = None) -> None:
    """Run the main module's tests with unittest's command line, and exit."""
    unittest.main(argv=argv)


def _mismatch(x: Any, y: Any, a: torch.Tensor, b: torch.Tensor, checks_dtype: bool) -> str | None:
    """`a` and `b` are `x` and `y` as tensors. A Python number goes with any dtype."""
    if a.shape != b.shape:
        return f"The shapes differ: {tuple(a.shape)} and {tuple(b.shape)}."
    if checks_dtype and hasattr(x, "dtype") and hasattr(y, "dtype") and a.dtype != b.dtype:
        return f"The dtypes differ: {a.dtype} and {b.dtype}."
    return None

"""Makes one test for each dtype and format."""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from torch_ampdev._native import device_type

__all__ = ["Dtypes", "Formats", "instantiate_tests"]

Test = TypeVar("Test", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)


class Dtypes:
    """`instantiate_tests` passes each to the test's argument that has "dtype" in its name."""

    def __init__(self, *dtypes: torch.dtype) -> None:
        if not dtypes or not all(isinstance(dtype, torch.dtype) for dtype in dtypes):
            raise RuntimeError(f"Dtypes takes one or more torch dtypes, but got: {dtypes}")
        self.args = dtypes

    def __call__(self, test: Test) -> Test:
        vars(test)["dtypes"] = self.args
        return test


class Formats:
    """`instantiate_tests` passes each to the test's argument that has "format" in its name."""

    def __init__(self, *formats: int) -> None:
        if not formats:
            raise RuntimeError("Formats takes one or more formats, but got none.")
        self.args = formats

    def __call__(self, test: Test) -> Test:
        vars(test)["formats"] = self.args
        return test


def instantiate_tests(test_class: Class) -> Class:
    """Replace each marked method by its variants, such as `test_add_float16_2`."""
    for name, test in list(vars(test_class).items()):
        kinds = [kind for kind in ("dtype", "format") if hasattr(test, f"{kind}s")]
        if not kinds:
            continue
        keywords = [_argument_for(kind, test) for kind in kinds]
        fixed = {"device": device_type} if "device" in inspect.signature(test).parameters else {}
        delattr(test_class, name)
        for values in itertools.product(*(getattr(test, f"{kind}s") for kind in kinds)):
            variant = _bind(test, fixed | dict(zip(keywords, values, strict=True)))
            variant.__name__ = "_".join([name, *(str(v).removeprefix("torch.") for v in values)])
            setattr(test_class, variant.__name__, variant)
    return test_class


def _argument_for(kind: str, test: Callable[..., Any]) -> str:
    names = [name for name in inspect.signature(test).parameters if kind in name]
    if len(names) != 1:
        raise RuntimeError(
            f"{test.__name__} must have one argument with {kind!r} in its name, but has {names}."
        )
    return names[0]


def _bind(test: Callable[..., Any], arguments: dict[str, Any]) -> Callable[..., Any]:
    @functools.wraps(test)
    def variant(self: object) -> Any:
        return test(self, **arguments)

    del variant.__wrapped__  # pytest would take the arguments there for fixtures.
    return variant

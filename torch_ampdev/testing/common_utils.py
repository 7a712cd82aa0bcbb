"""Decorators that gate test functions and test classes on the device.

The makers of inputs can be imported from here too, where torch_npu has them.
"""

import functools
import inspect
import sys
import unittest
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast, overload

from torch_ampdev import ampdev
from torch_ampdev._native import _C, device_type
from torch_ampdev.testing.inputs import create_common_tensor, create_dtype_tensor, freeze_rng_state

__all__ = [
    "SkipIfNotGteCANNVersion",
    "SupportedDevices",
    "ampdev_test",
    "create_common_tensor",
    "create_dtype_tensor",
    "freeze_rng_state",
    "get_cycles_per_ms",
    "requires_devices",
    "skip_if_no_ampdev",
]

Test = TypeVar("Test", bound=Callable[..., Any])

_NO_DEVICE = "The ampdev device is not available."


class SupportedDevices:
    """Run a test under one of the listed models: the current one, or else the first that is known.

    The test is skipped only if none of them is known.
    """

    def __init__(self, supported_devices: Iterable[str]) -> None:
        is_list = isinstance(supported_devices, Iterable) and not isinstance(supported_devices, str)
        self.supported_devices = list(supported_devices) if is_list else []
        if not self.supported_devices or not all(
            isinstance(name, str) for name in self.supported_devices
        ):
            raise TypeError(
                "SupportedDevices takes a list of one or more model names, such as "
                f"['Ascend910B'], but got: {supported_devices!r}"
            )
        self._known = [model for name in self.supported_devices if (model := _known_model(name))]

    def __call__(self, test: Test) -> Test:
        if not self._known:
            return _skip(
                test,
                f"None of {self.supported_devices} is a known model. "
                f"The models are: {', '.join(_C.model_names())}.",
            )
        if not isinstance(test, type):
            return cast(Test, self._under_model(test))
        if issubclass(test, unittest.TestCase):
            self._wrap_unittest_class(test)
        else:
            self._add_class_fixture(test)
        return cast(Test, test)

    def _wrap_unittest_class(self, test_class: Any) -> None:
        test_class.run = self._under_model(test_class.run)
        for name in ("setUpClass", "tearDownClass"):
            function = getattr(test_class, name).__func__
            setattr(test_class, name, classmethod(self._under_model(function)))

    def _add_class_fixture(self, test_class: Any) -> None:
        import pytest

        def supported_model(cls: type) -> Iterator[None]:
            with ampdev.use_model(self._choose_model()):
                yield

        as_fixture: Any = pytest.fixture(scope="class", autouse=True)
        test_class._supported_model = as_fixture(classmethod(supported_model))

    def _choose_model(self) -> str:
        current = _C.current_model().name
        return current if current in self._known else self._known[0]

    def _under_model(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            with ampdev.use_model(self._choose_model()):
                return function(*args, **kwargs)

        async def run_async(*args: Any, **kwargs: Any) -> Any:
            with ampdev.use_model(self._choose_model()):
                return await function(*args, **kwargs)

        return functools.wraps(function)(
            run_async if inspect.iscoroutinefunction(function) else run
        )


class SkipIfNotGteCANNVersion:
    """Skip a test that needs some release of CANN, Ascend's toolkit, since there is none here."""

    def __init__(self, base_version: str, module: str = "CANN") -> None:
        self._reason = f"Needs {module} {base_version}, which only an Ascend card has."

    def __call__(self, test: Test) -> Test:
        return _skip(test, self._reason)


def requires_devices(count: int) -> Callable[[Test], Test]:
    """Skip a test unless there are at least `count` devices."""
    if not isinstance(count, int):
        raise TypeError(f"Give a count, as in @requires_devices(2), but got: {count!r}")

    def gate(test: Test) -> Test:
        present = ampdev.device_count()
        if present >= count:
            return ampdev_test(test)
        return _skip(
            test, f"Needs {count} devices and has {present}. Set AMPDEV_DEVICE_COUNT={count}."
        )

    return gate


def ampdev_test(test: Test) -> Test:
    """Skip a test unless the device is available."""
    return test if ampdev.is_available() else _skip(test, _NO_DEVICE)


@overload
def skip_if_no_ampdev(test: Test) -> Test: ...
@overload
def skip_if_no_ampdev() -> None: ...
def skip_if_no_ampdev(test: Test | None = None) -> Test | None:
    """As a decorator, `ampdev_test`. Called with no argument in a test, skips the rest of it."""
    if test is not None:
        return ampdev_test(test)
    if not ampdev.is_available():
        raise unittest.SkipTest(_NO_DEVICE)
    return None


def get_cycles_per_ms() -> float:
    """How many cycles of `torch.ampdev._sleep` take a millisecond."""
    cycles = 20_000_000
    start, end = ampdev.Event(enable_timing=True), ampdev.Event(enable_timing=True)
    start.record()
    ampdev._sleep(cycles)
    end.record()
    end.synchronize()
    return cycles / start.elapsed_time(end)


def __getattr__(name: str) -> Any:
    """torch_npu's tests of loss scaling take torch's own fixtures from here."""
    if name not in ("_create_scaling_case", "_create_scaling_models_optimizers"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from torch.testing._internal import common_cuda

    make = getattr(common_cuda, name)
    return lambda device=device_type, *args, **kwargs: make(device, *args, **kwargs)


def _known_model(name: str) -> str | None:
    try:
        return _C.find_model(name, "The name").name
    except ValueError:
        return None


def _skip(test: Test, reason: str) -> Test:
    skipped = unittest.skip(reason)(test)
    # pytest ignores unittest's mark on a plain class, and sets up fixtures despite it.
    if pytest := sys.modules.get("pytest"):
        return cast(Test, pytest.mark.skip(reason=reason)(skipped))
    return skipped

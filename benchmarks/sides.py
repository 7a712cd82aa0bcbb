"""Times each side of a comparison in a process of its own, taking turns.

In one process the sides would share an OpenMP runtime, a heap and the package's hooks.
"""

import contextlib
import itertools
import multiprocessing
import operator
import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from functools import partial
from typing import Any, TypeVar
from unittest import mock

from benchmarks.timing import Case

Clock = Callable[[], float]
Environment = Mapping[str, str]
Result = TypeVar("Result")

STOCK: Environment = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
AMPDEV: Environment = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "1", "AMPDEV_AS_CUDA": "0"}
CUDA_MODE: Environment = {**AMPDEV, "AMPDEV_AS_CUDA": "1"}

ROUNDS = 9
SHORTEST_TURN = 0.025
# A side's idle threads spin for some milliseconds, which would slow the next side.
PAUSE = 0.02

_case: Case  # What a side's process has loaded.


def _import_unless_stock() -> None:
    if not STOCK.items() <= os.environ.items():
        import torch_ampdev  # noqa: F401


def _load(make: Callable[[], Case]) -> None:
    global _case
    _case = make()


def run_case() -> None:
    """Within a side's process."""
    _case()


def _move_to_core(index: int) -> None:
    """Moves only this thread, and leaves it free to move on."""
    allowed = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [allowed[index % len(allowed)]])
    os.sched_setaffinity(0, allowed)


def _take_turn(seconds: float, clock: Clock) -> float:
    start, calls = clock(), 0
    while not calls or clock() - start < seconds:
        _case()
        calls += 1
    return (clock() - start) / calls


class Side(ProcessPoolExecutor):
    """One fresh process. What it is given must pickle, such as a partial of a module's function."""

    def __init__(self, environment: Environment) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"), _import_unless_stock)
        with mock.patch.dict(os.environ, environment):
            self.submit(int)  # The first task starts the process.

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return self.submit(function, *arguments).result()

    def load(self, make: Callable[[], Case]) -> Future[None]:
        return self.submit(_load, make)

    def take_turn(self, seconds: float, clock: Clock = time.perf_counter) -> float:
        """Repeats the loaded case for that long, and at least once. Returns its mean time."""
        return self.call(_take_turn, seconds, clock)


class Times(dict[str, list[float]]):
    """Each side's seconds a call, round by round."""

    def median(self, side: str) -> float:
        return statistics.median(self[side])

    def speed(self, side: str, peer: str) -> float:
        """The median of the rounds' ratios, so that a slow spell falls on both sides."""
        return statistics.median(map(operator.truediv, self[peer], self[side]))


@contextlib.contextmanager
def started(environments: Mapping[str, Environment]) -> Iterator[dict[str, Side]]:
    with contextlib.ExitStack() as stack:
        yield {name: stack.enter_context(Side(each)) for name, each in environments.items()}


def against_stock() -> contextlib.AbstractContextManager[dict[str, Side]]:
    """Two sides, each named for its device."""
    return started({"cpu": STOCK, "ampdev": AMPDEV})


def race(
    sides: Mapping[str, Side],
    makers: Mapping[str, Callable[[], Case]],
    turn: float = 0.2,
    rounds: int = ROUNDS,
    warmups: int = 1,
    pause: float = PAUSE,
    clock: Clock = time.perf_counter,
) -> Times:
    """Each maker's case runs on the side of the same name, for about `turn` seconds a round.

    A shared host changes its speed within a second. So a quick case takes several short turns a
    round, and the best of them counts.
    """
    for loading in [sides[name].load(make) for name, make in makers.items()]:
        loading.result()

    cores = itertools.count()

    def take_turns(seconds: float) -> list[float]:
        # Cores differ in speed, and a side would otherwise stay on the one that it started on.
        means, core = [], next(cores)
        for name in makers:
            sides[name].call(_move_to_core, core)
            time.sleep(pause)
            means.append(sides[name].take_turn(seconds, clock))
        return means

    slowest = min((max(take_turns(turn)) for _ in range(warmups)), default=turn)
    count = max(1, int(turn / max(slowest, SHORTEST_TURN)))
    times = Times({name: [] for name in makers})
    for _ in range(rounds):
        turns = [take_turns(turn / count) for _ in range(count)]
        for name, *means in zip(makers, *turns, strict=True):
            times[name].append(min(means))
    return times


def race_devices(sides: Mapping[str, Side], make: Callable[[str], Case], turn: float) -> Times:
    """For the sides of `against_stock`. `make` takes the device."""
    return race(sides, {device: partial(make, device) for device in sides}, turn)

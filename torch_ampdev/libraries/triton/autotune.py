"""Autotuning: the interpreter's times say nothing of a GPU's, so the first config that fits wins.

It is tried once before the real launch, so a missing `reset_to_zero` goes wrong as on a GPU.
"""

import math
from collections.abc import Callable
from typing import Any

from triton.runtime.autotuner import Autotuner


def install() -> None:
    bench = Autotuner._bench

    def bench_until_one_fits(tuner: Any, *args: Any, **kwargs: Any) -> list[float]:
        if getattr(tuner, "_has_winner", False):
            return [math.inf] * 3
        times = bench(tuner, *args, **kwargs)
        tuner._has_winner = times[0] < math.inf
        return times

    prune_configs = Autotuner.prune_configs

    def start_tuning(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        tuner._has_winner = False
        return prune_configs(tuner, *args, **kwargs)

    Autotuner._bench = bench_until_one_fits
    Autotuner.prune_configs = start_tuning
    Autotuner.do_bench = staticmethod(_run_once)
    Autotuner.check_disk_cache = _tune_without_disk_cache


def _run_once(launch: Callable[[], None], quantiles: tuple[float, ...]) -> list[float]:
    launch()
    return [0.0] * len(quantiles)


def _tune_without_disk_cache(tuner: Any, key: Any, configs: Any, tune: Callable[[], None]) -> bool:
    """A real GPU of the same kind would read our choice from a shared cache."""
    tune()
    return False

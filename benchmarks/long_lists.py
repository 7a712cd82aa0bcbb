"""Ops on long lists of tiny tensors, whose time must be linear in the length of the list."""

from collections.abc import Callable
from functools import partial

import torch

from benchmarks import sides, timing

TENSORS = 10_000
LENGTHS = (TENSORS // 10, TENSORS)
TARGET = 0.5


def _ones(length: int, device: str, shape: tuple[int, ...] = (4,)) -> list[torch.Tensor]:
    return [torch.ones(shape, device=device) for _ in range(length)]


def _add(length: int, device: str) -> timing.Case:
    return partial(torch._foreach_add_, _ones(length, device), _ones(length, device))


def _unscale(length: int, device: str) -> timing.Case:
    unscale = torch._amp_foreach_non_finite_check_and_unscale_
    found_inf, inv_scale = torch.zeros(1, device=device), torch.ones(1, device=device)
    return partial(unscale, _ones(length, device), found_inf, inv_scale)


def _adamw(length: int, device: str) -> timing.Case:
    weights, gradients, exp_avgs, exp_avg_sqs = (_ones(length, device) for _ in range(4))
    max_exp_avg_sqs: list[torch.Tensor] = []
    steps = _ones(length, device, shape=())
    lists = weights, gradients, exp_avgs, exp_avg_sqs, max_exp_avg_sqs, steps
    rule = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.01, "eps": 1e-8}
    return partial(torch._fused_adamw_, *lists, **rule, amsgrad=False, maximize=False)


OPS: dict[str, Callable[[int, str], timing.Case]] = {
    "`_foreach_add_`": _add,
    "unscaling": _unscale,
    "fused AdamW": _adamw,
}


def _in_lists_of(make: Callable[[int, str], timing.Case], length: int, device: str) -> timing.Case:
    """As many tensors at each length. A lone short list would stay in the cache between calls."""
    calls = [make(length, device) for _ in range(TENSORS // length)]
    return lambda: [call() for call in calls]


def main() -> bool:
    environments = {"cpu": sides.STOCK, "ampdev": sides.AMPDEV}
    kinds = {f"{device}, {n:,}": (device, n) for device in environments for n in LENGTHS}
    rows, rates = [], []
    with sides.started({kind: environments[kinds[kind][0]] for kind in kinds}) as processes:
        for name, make in OPS.items():
            makers = {
                kind: partial(_in_lists_of, make, n, device) for kind, (device, n) in kinds.items()
            }
            times = sides.race(processes, makers, turn=0.1)
            rows.append([name, *(f"{1e6 * times.median(k) / TENSORS:.2f}" for k in kinds)])
            *_, short, long = kinds
            rates.append(times.speed(long, short))
    timing.print_table(["us a tensor", *kinds], rows)
    return timing.headline("10x the tensors, slowest", "the usual rate", min(rates), TARGET)

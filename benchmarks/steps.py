"""What the benchmarks of training steps share."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import torch

from benchmarks import sides, timing

FP32_TARGET = 0.95
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


class Work(NamedTuple):
    make: Callable[[str, torch.dtype], timing.Case]  # From a device and a dtype.
    target: float | None = None  # For the slower of fp16 and bf16, without 16-bit arithmetic.


def training_step(
    optimizer: torch.optim.Optimizer,
    loss_of: Callable[[], torch.Tensor],
    dtype: torch.dtype,
    scale: float = 1024,
) -> timing.Case:
    """Forward under autocast, backward and update, with the gradient scaler in fp16."""
    device = optimizer.param_groups[0]["params"][0].device.type
    scaler = torch.amp.GradScaler(
        device, scale, growth_interval=1 << 30, enabled=dtype == torch.float16
    )

    def step() -> None:
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            loss = loss_of()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if scaler.is_enabled() and scaler.get_scale() < scale:
            raise RuntimeError("The scaler skipped a step, which would flatter the timing.")

    return step


def adamw_step(
    model: torch.nn.Module, loss_of: Callable[[], torch.Tensor], dtype: torch.dtype
) -> timing.Case:
    # At a usual rate the one batch would be learnt, and subnormal gradients would slow stock.
    return training_step(torch.optim.AdamW(model.parameters(), 1e-6), loss_of, dtype)


def stock_dtypes() -> list[str]:
    """Without instructions for it, a stock step in 16 bits takes minutes."""
    return ["fp32", *timing.native_dtypes()]


@contextlib.contextmanager
def raced(
    make: Callable[[str, torch.dtype], timing.Case], dtypes: list[str]
) -> Iterator[tuple[sides.Times, Mapping[str, sides.Side]]]:
    """Runs a step in CUDA mode in each of the dtypes, and on stock torch."""
    stock = {f"stock {name}": partial(make, "cpu", DTYPES[name]) for name in stock_dtypes()}
    ours = {name: partial(make, "cuda", DTYPES[name]) for name in dtypes}
    environments = dict.fromkeys(stock, sides.STOCK) | dict.fromkeys(ours, sides.CUDA_MODE)
    with sides.started(environments) as processes:
        yield sides.race(processes, stock | ours, warmups=2), processes


def speed(times: sides.Times, dtype: str) -> float:
    """Against stock fp32, or stock in the same dtype if that is faster."""
    peers = {"stock fp32", f"stock {dtype}"} & times.keys()
    return min(times.speed(dtype, peer) for peer in peers)


def peer() -> str:
    return "the best stock path" if timing.native_dtypes() else "stock fp32"


def compare(works: Mapping[str, Work]) -> bool:
    rows, verdicts = [], []
    for name, (make, target) in works.items():
        with raced(make, list(DTYPES)) as (times, _):
            speeds = {dtype: speed(times, dtype) for dtype in DTYPES}
        stock = [f"{1000 * times.median(f'stock {dtype}'):,.1f}" for dtype in stock_dtypes()]
        rows.append([name, *stock, *(f"{value:.2f}x" for value in speeds.values())])
        if target is not None:
            slower = min(speeds["fp16"], speeds["bf16"])
            target = 1 if timing.native_dtypes() else target
            verdicts.append(timing.headline(name, peer(), slower, target))
        verdicts.append(
            timing.headline("plain fp32 steps, slowest", "stock fp32", speeds["fp32"], FP32_TARGET)
        )
    timing.print_table(["", *(f"stock {dtype}, ms" for dtype in stock_dtypes()), *DTYPES], rows)
    return all(verdicts)

"""What the benchmarks of training steps share."""

import functools
from collections.abc import Callable, Mapping

import torch
from torch import nn

import torch_ampdev
from benchmarks import timing

DEVICE = torch_ampdev.device_type


def training_step(
    optimizer: torch.optim.Optimizer,
    loss_of: Callable[[], torch.Tensor],
    dtype: torch.dtype,
    scale: float = 2.0**16,
) -> timing.Case:
    """Forward under autocast, backward and update, with the gradient scaler in fp16."""
    device = optimizer.param_groups[0]["params"][0].device.type
    scaler = torch.amp.GradScaler(device, scale, enabled=dtype == torch.float16)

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


@functools.cache
def stock_bf16_competes() -> bool:
    """Times a small layer, because where stock bf16 is slow, a whole step of it takes minutes."""

    def layer(dtype: torch.dtype) -> timing.Case:
        a, b = (torch.ones(256, 256, dtype=dtype, requires_grad=True) for _ in range(2))
        return lambda: torch.autograd.grad(nn.functional.linear(a, b), (a, b), a)

    with timing.threads(1):  # On a busy machine, waiting for a second thread would swamp it.
        cases = {"fp32": layer(torch.float32), "bf16": layer(torch.bfloat16)}
        fp32, bf16 = timing.interleave(cases, rounds=3).values()
    print(f"Stock bf16 runs a linear layer at {fp32 / bf16:.3f}x of stock fp32's speed.")
    return bf16 < 4 * fp32


def compare(
    steps: Mapping[str, Callable[[str, torch.dtype], timing.Case]], target: float, rounds: int = 5
) -> bool:
    """Holds each step in fp16 against stock fp32, and in bf16 against the faster stock dtype."""
    kinds = {"stock fp32": ("cpu", torch.float32)}
    if stock_bf16_competes():
        kinds["stock bf16"] = ("cpu", torch.bfloat16)
    kinds |= {"fp16": (DEVICE, torch.float16), "bf16": (DEVICE, torch.bfloat16)}
    rows, verdicts = [], []
    for work, make in steps.items():
        seconds = timing.interleave({name: make(*kind) for name, kind in kinds.items()}, rounds)
        rows.append([work, *(f"{1000 * time:,.0f}" for time in seconds.values())])
        fastest = min((name for name in kinds if "stock" in name), key=seconds.__getitem__)
        for dtype, peer in (("fp16", "stock fp32"), ("bf16", fastest)):
            speed = seconds[peer] / seconds[dtype]
            verdicts.append(timing.headline(f"{work}, {dtype}", peer, speed, target))
    timing.print_table(["ms a step", *kinds], rows)
    return all(verdicts)

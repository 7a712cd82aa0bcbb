"""Casts and the scaler's unscale op, against a stock copy that moves as many bytes."""

import itertools
from functools import partial

import torch

import torch_ampdev
from benchmarks import timing

TARGET = 0.8
COUNT = 1 << 25
DTYPES = {
    "fp32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
}


def main() -> bool:
    values = torch.randn(COUNT // 32).to(torch_ampdev.device_type).repeat(32)
    tensors = {name: values.to(dtype) for name, dtype in DTYPES.items()}
    here, there = torch.ones(2, values.nbytes, dtype=torch.uint8)
    rows = []

    def speed(name: str, case: timing.Case, source: torch.Tensor, target: torch.Tensor) -> float:
        moved = source.nbytes + target.nbytes
        copy = partial(there[: moved // 2].copy_, here[: moved // 2])
        ours, stock = timing.interleave({name: case, "copy": copy}, rounds=25).values()
        rates = [f"{1e-9 * moved / time:.0f}" for time in (ours, stock)]
        rows.append([name, *rates, f"{stock / ours:.2f}x"])
        return stock / ours

    casts = [
        speed(f"{old} to {new}", partial(target.copy_, source), source, target)
        for (old, source), (new, target) in itertools.permutations(tensors.items(), 2)
    ]
    unscale = torch._amp_foreach_non_finite_check_and_unscale_
    # A factor of 1 would be skipped, and a smaller one would end in subnormal values.
    found, factor = values.new_zeros(()), values.new_full((), -1)
    unscales = [
        speed(f"unscale {name}", partial(unscale, [tensor], found, factor), tensor, tensor)
        for name, tensor in tensors.items()
        if name in ("fp32", "fp16")  # CUDA refuses the others.
    ]
    timing.print_table(["", "GB/s", "copy, GB/s", "speed"], rows)
    verdicts = [
        timing.headline("casts, slowest", "a copy", min(casts), TARGET),
        timing.headline("unscale, slowest", "a copy", min(unscales), TARGET),
    ]
    return all(verdicts)

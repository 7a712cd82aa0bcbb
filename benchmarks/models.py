"""Well-known models against stock fp32, and the ops that take most of an fp16 step.

It needs transformers.
"""

import collections

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks import steps, timing

# The ops whose time is that of multiply-adds, or of reading their operands.
PRODUCTS = ("mm", "convolution", "attention")
# A short step needs more rounds to outlast a slow spell of the machine.
SECONDS_EACH = 4


def shares_of_ops(case: timing.Case) -> collections.Counter[str]:
    """Each op's own share of the time. Python and autograd take the rest."""
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        microseconds = 1e6 * timing.once(case)
    shares: collections.Counter[str] = collections.Counter()
    for event in profiler.events():
        if event.name.startswith("aten::"):
            shares[event.name.removeprefix("aten::")] += event.self_cpu_time_total / microseconds
    return shares


def main() -> bool:
    from benchmarks import _models

    rows, speeds = [], []
    for name, make in _models.WORK.items():
        cases = {
            "stock": make("cpu", torch.float32),
            "fp16": make(steps.DEVICE, torch.float16),
            "bf16": make(steps.DEVICE, torch.bfloat16),
        }
        rounds = max(3, round(SECONDS_EACH / timing.once(cases["stock"])))
        stock, *ours = timing.interleave(cases, rounds).values()
        speeds += [stock / seconds for seconds in ours]
        shares = shares_of_ops(cases["fp16"])
        products = sum(shares.pop(op) for op in list(shares) if any(p in op for p in PRODUCTS))
        others = ", ".join(f"`{op}` {share:.0%}" for op, share in shares.most_common(3))
        ratios = [f"{speed:.2f}x" for speed in speeds[-2:]]
        rows.append([name, f"{1000 * stock:,.0f}", *ratios, f"{products:.0%}", others])
    timing.print_table(["", "stock fp32, ms", "fp16", "bf16", "products", "then"], rows)
    return timing.headline("well-known models, slowest", "stock fp32", min(speeds), 1)

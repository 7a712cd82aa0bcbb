"""Well-known models against stock fp32, and the ops that take most of an fp16 step.

It needs transformers.
"""

import collections

from torch.profiler import ProfilerActivity, profile

from benchmarks import sides, steps, timing

# The ops whose time is that of multiply-adds, or of reading their operands.
PRODUCTS = ("mm", "convolution", "attention")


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
        with steps.raced(make, ["fp16", "bf16"]) as (times, processes):
            shares = processes["fp16"].call(shares_of_ops, sides.run_case)
        speeds += [steps.speed(times, dtype) for dtype in ("fp16", "bf16")]
        products = sum(shares.pop(op) for op in list(shares) if any(p in op for p in PRODUCTS))
        others = ", ".join(f"`{op}` {share:.0%}" for op, share in shares.most_common(3))
        ratios = [f"{speed:.2f}x" for speed in speeds[-2:]]
        stock = f"{1000 * times.median('stock fp32'):,.0f}"
        rows.append([name, stock, *ratios, f"{products:.0%}", others])
    timing.print_table(["", "stock fp32, ms", "fp16", "bf16", "products", "then"], rows)
    return timing.headline("well-known models, slowest", steps.peer(), min(speeds), 1)

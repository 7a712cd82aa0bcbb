"""fp16 work on one thread against two, and at ten times its size."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch.nn import functional as F

import torch_ampdev
from benchmarks import sides, timing
from torch_ampdev import ampdev

# Two threads share the memory's bandwidth, and ten times the size no longer fits in a cache.
THREADS_TARGET, SIZE_TARGET = 1.5, 0.8
SCRATCH_LIMIT = 16 << 20

Shape = tuple[int, ...]


def _ones(shape: Shape) -> torch.Tensor:
    return torch.ones(shape, dtype=torch.float16, device=torch_ampdev.device_type)


def _product(m: int, n: int, k: int) -> timing.Case:
    return partial(F.linear, _ones((m, k)), _ones((n, k)))


def _convolution(images: Shape, weight: Shape) -> timing.Case:
    """Forward and backward."""
    leaves = _ones(images).requires_grad_(), _ones(weight).requires_grad_()
    upstream = _ones((images[0], weight[0], *images[2:]))

    def run() -> object:
        output = F.conv2d(*leaves, padding=1, groups=images[1] // weight[1])
        return output, torch.autograd.grad(output, leaves, upstream)

    return run


def _decoding(keys: int) -> timing.Case:
    """One query for each of 16 heads, which share their keys."""
    query, key = _ones((1, 16, 1, 128)), _ones((1, 1, keys, 128))
    return partial(F.scaled_dot_product_attention, query, key, key, enable_gqa=True)


# Each makes the work at a multiple of its size.
WORK: dict[str, Callable[[int], timing.Case]] = {
    "GEMM, 1024 x 1024 x 1024": lambda times: _product(1024 * times, 1024, 1024),
    "GEMM, 16 x 8192 x 2048": lambda times: _product(16, 8192 * times, 2048),
    "GEMM, 128 x 128 x 32768": lambda times: _product(128, 128, 32768 * times),
    "convolution, 8 images": lambda times: _convolution((8 * times, 64, 32, 32), (64, 64, 3, 3)),
    "convolution, 1 image": lambda times: _convolution((1, 64, 96 * times, 96), (64, 64, 3, 3)),
    "depthwise convolution": lambda times: _convolution((8 * times, 128, 48, 48), (128, 1, 3, 3)),
    "attention, decoding": lambda times: _decoding(32768 * times),
}


def _on_threads(count: int, name: str, times: int) -> timing.Case:
    torch.set_num_threads(count)
    return WORK[name](times)


def _resident(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) << 10


def _scratch(case: timing.Case) -> int:
    """How far the process's memory peaks beyond the case's results."""
    ampdev.empty_cache()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _resident("VmRSS") - ampdev.memory_allocated()
    results = case()
    growth = _resident("VmHWM") - ampdev.memory_allocated() - before
    del results
    return max(growth, 0)


def main() -> bool:
    rows, by_threads, by_size, scratch = [], [], [], []
    runs = {"one": (1, 1), "two": (2, 1), "large": (2, 10)}
    with sides.started(dict.fromkeys(runs, sides.AMPDEV)) as processes:
        for name, make in WORK.items():
            make(1)()  # A first backward pass imports modules, which would count as scratch.
            scratch.append(_scratch(make(10)))
            makers = {key: partial(_on_threads, n, name, size) for key, (n, size) in runs.items()}
            times = sides.race(processes, makers, turn=0.1)
            by_threads.append(times.speed("two", "one"))
            by_size.append(10 * times.speed("large", "two"))
            each = [f"{1000 * times.median(key):.1f}" for key in runs]
            rows.append([name, *each, f"{scratch[-1] / 2**20:.0f}"])
    header = ["", "1 thread, ms", "2 threads, ms", "10x the size, ms", "its scratch, MiB"]
    timing.print_table(header, rows)
    verdicts = [
        timing.headline("two threads, least gain", "one thread", min(by_threads), THREADS_TARGET),
        timing.headline("10x the size, slowest", "the usual rate", min(by_size), SIZE_TARGET),
        timing.verdict(f"scratch under {SCRATCH_LIMIT >> 20} MiB", max(scratch) < SCRATCH_LIMIT),
    ]
    return all(verdicts)

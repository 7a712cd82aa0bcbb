"""The 16-bit GEMM against the fastest fp32 GEMM and the FMA peak, in GFLOP/s."""

import functools
import math

import numpy as np
import torch

import torch_ampdev
from benchmarks import fma_peak, timing

TARGET = 0.95
SHAPES = [(2048, 2048, 2048), (512, 4096, 4096)]
# A linear layer's forward pass, its input's gradient and its weight's gradient.
LAYOUTS = ["NT", "NN", "TN"]
# Each library has its own threads, which spin for a while after a call and would slow the next.
PAUSE = 0.1


def fp32_peers(a: torch.Tensor, b: torch.Tensor) -> dict[str, timing.Case]:
    out = torch.empty(a.size(0), b.size(1))
    aten = "MKL" if torch.backends.mkl.is_available() else "ATen"
    peers: dict[str, timing.Case] = {
        aten: functools.partial(torch.mm, a, b, out=out),
        "OpenBLAS": functools.partial(np.matmul, a.numpy(), b.numpy(), out=out.numpy()),
    }
    if torch.backends.mkldnn.is_available():
        peers["oneDNN"] = lambda: torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")
    return peers


def ours(a: torch.Tensor, b: torch.Tensor) -> dict[str, timing.Case]:
    def mm(dtype: torch.dtype) -> timing.Case:
        out = torch.empty(a.size(0), b.size(1), device=torch_ampdev.device_type, dtype=dtype)
        return functools.partial(torch.mm, a.to(out), b.to(out), out=out)

    return {"fp16": mm(torch.float16), "bf16": mm(torch.bfloat16)}


def main() -> bool:
    rows, ratios = [], []
    for m, n, k in SHAPES:
        for layout in LAYOUTS:
            a = torch.randn(m, k) if layout[0] == "N" else torch.randn(k, m).T
            b = torch.randn(k, n) if layout[1] == "N" else torch.randn(n, k).T
            peers, operations = fp32_peers(a, b), 2 * math.prod((m, n, k))
            cases = peers | ours(a, b) | {"FMA peak": fma_peak.case(operations)}
            seconds = timing.interleave(cases, rounds=12, warmups=0, pause=PAUSE)
            ratios.append(min(seconds[name] for name in peers) / seconds["fp16"])
            rates = [f"{1e-9 * operations / time:.0f}" for time in seconds.values()]
            share = f"{seconds['FMA peak'] / seconds['fp16']:.0%}"
            rows.append([f"{m} x {n} x {k}", layout, *rates, f"{ratios[-1]:.2f}x", share])
    timing.print_table(["m x n x k", "layout", *seconds, "fp16 / fp32", "fp16 / peak"], rows)
    return timing.headline("fp16 GEMM, slowest layout", "the fastest fp32", min(ratios), TARGET)

"""How much slower an interpreted Triton kernel is than the device's own op. It needs Triton."""

import torch

import torch_ampdev
from benchmarks import timing


def main() -> None:
    from benchmarks import _triton_kernels as kernels

    x, y, out = torch.randn(3, 1024, 1024, dtype=torch.bfloat16, device=torch_ampdev.device_type)
    cases = {
        "add, blocks of 1,024": (lambda: kernels.add[(1024,)](x, y, out, 1024), lambda: x + y),
        "add, blocks of 16,384": (lambda: kernels.add[(64,)](x, y, out, 16384), lambda: x + y),
        "softmax by rows": (lambda: kernels.softmax[(1024,)](x, out, 1024), lambda: x.softmax(1)),
        "matmul, tiles of 128": (lambda: kernels.matmul[8, 8](x, y, out, 1024, 128), lambda: x @ y),
    }
    rows = []
    for name, (kernel, op) in cases.items():
        slow, fast = timing.interleave({"kernel": kernel, "op": op}, rounds=3).values()
        rows.append([name, f"{1000 * slow:,.0f}", f"{1000 * fast:,.2f}", f"{slow / fast:,.0f}"])
    timing.print_table(["1,024 x 1,024 in bf16", "kernel, ms", "torch's op, ms", "ratio"], rows)

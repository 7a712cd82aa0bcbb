"""Typical Triton kernels, for the benchmark of the interpreter."""
# Triton reads annotations as its own types.
# ruff: noqa: ANN001
# mypy: allow-untyped-defs, allow-incomplete-defs

import triton
import triton.language as tl


@triton.jit
def add(x, y, out, block: tl.constexpr) -> None:
    at = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(out + at, tl.load(x + at) + tl.load(y + at))


@triton.jit
def softmax(x, out, width: tl.constexpr) -> None:
    at = tl.program_id(0) * width + tl.arange(0, width)
    row = tl.load(x + at).to(tl.float32)
    weights = tl.exp(row - tl.max(row))
    tl.store(out + at, weights / tl.sum(weights))


@triton.jit
def matmul(a, b, out, size: tl.constexpr, tile: tl.constexpr) -> None:
    rows = (tl.program_id(0) * tile + tl.arange(0, tile))[:, None] * size
    columns = tl.program_id(1) * tile + tl.arange(0, tile)
    total = tl.zeros((tile, tile), tl.float32)
    for start in range(0, size, 32):
        inner = start + tl.arange(0, 32)
        left, right = tl.load(a + rows + inner), tl.load(b + inner[:, None] * size + columns)
        total = tl.dot(left, right, total)
    tl.store(out + rows + columns, total)

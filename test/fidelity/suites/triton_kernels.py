"""Triton kernels. Each is a plain function until a case compiles it, so Triton loads late."""

from __future__ import annotations

import contextlib
from functools import cache, partial

import torch
from fidelity import kit
from fidelity.kit import BF16, F16, F32, data

with contextlib.suppress(ImportError):
    import triton.language as tl
    from triton.language.extra import libdevice

INF, NAN = float("inf"), float("nan")


@cache
def jit(kernel):
    import triton

    return triton.jit(kernel)


def blocks(count, size):
    return -(-count // size)


def add_kernel(x, y, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    tl.store(out + at, tl.load(x + at, inside) + tl.load(y + at, inside), inside)


@kit.case
def masked_add():
    seen = {}
    for dtype in (F32, F16, BF16):
        out = seen[kit.short(dtype)] = torch.full(
            (256,), -7.0, dtype=dtype, device="cuda"
        )  # The tail must stay as it is.
        jit(add_kernel)[(blocks(200, 64),)](
            data(200, dtype=dtype), data(200, dtype=dtype, seed=1), out, 200, BLOCK=64
        )
    return seen


@kit.case
def cpu_tensor_is_refused():
    jit(add_kernel)[(1,)](data(64, device="cpu"), data(64), data(64), 64, BLOCK=64)


@kit.case
def arange_must_be_a_power_of_two():
    error = kit.attempt(
        lambda: jit(add_kernel)[(1,)](data(100), data(100), data(100), 100, BLOCK=100)
    )
    return {
        "error": error,
        "names the rule": "power of 2" in f"{error} {getattr(error, '__cause__', '')}",
    }


@kit.case(fresh=True)
def through_triton_op():
    kernel = jit(add_kernel)

    @torch.library.triton_op("suite::add", mutates_args=())
    def add(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        out = torch.empty_like(x)
        torch.library.wrap_triton(kernel)[(blocks(x.numel(), 64),)](x, y, out, x.numel(), BLOCK=64)
        return out

    add.register_autograd(lambda context, upstream: (upstream, upstream))
    x, y = data(200).requires_grad_(), data(200, seed=1)
    return {
        "eager": add(x, y),
        "gradient": torch.autograd.grad(add(x, y), x, y)[0],
        "compiled": kit.attempt(
            lambda: torch.compile(lambda x, y: add(x, y) * 2, fullgraph=True)(x.detach(), y)
        ),
    }


def softmax_kernel(x, out, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * width + column, column < width
    row = tl.load(x + at, inside, other=-float("inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, weights / tl.sum(weights, 0), inside)


@kit.case
def fused_softmax():
    seen = {}
    for dtype in (F32, F16):
        x = data(8, 200, dtype=dtype, scale=3)
        out = seen[kit.short(dtype)] = torch.empty_like(x)
        jit(softmax_kernel)[(8,)](x, out, 200, BLOCK=256)
    return seen


def norm_forward_kernel(x, weight, bias, out, normed, inverse_spreads, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * width + column, column < width
    row = tl.load(x + at, inside, other=0.0).to(tl.float32)
    centred = tl.where(inside, row - tl.sum(row, 0) / width, 0.0)
    inverse = 1 / tl.sqrt(tl.sum(centred * centred, 0) / width + 1e-5)
    tl.store(inverse_spreads + tl.program_id(0), inverse)
    tl.store(normed + at, centred * inverse, inside)
    tl.store(
        out + at,
        centred * inverse * tl.load(weight + column, inside) + tl.load(bias + column, inside),
        inside,
    )


def norm_backward_kernel(
    upstream, weight, normed, inverse_spreads, out, width, BLOCK: tl.constexpr
):
    column = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * width + column, column < width
    row = tl.load(normed + at, inside, other=0.0)
    scaled = tl.load(upstream + at, inside, other=0.0).to(tl.float32) * tl.load(
        weight + column, inside, other=0.0
    )
    projected = scaled - (row * tl.sum(row * scaled, 0) + tl.sum(scaled, 0)) / width
    tl.store(out + at, projected * tl.load(inverse_spreads + tl.program_id(0)), inside)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, bias):
        out, normed, inverse_spreads = (
            torch.empty_like(x),
            torch.empty_like(x, dtype=F32),
            x.new_empty(len(x), dtype=F32),
        )
        jit(norm_forward_kernel)[(len(x),)](
            x, weight, bias, out, normed, inverse_spreads, x.shape[1], BLOCK=256
        )
        context.save_for_backward(weight, normed, inverse_spreads)
        return out

    @staticmethod
    def backward(context, upstream):
        (weight, normed, inverse_spreads), upstream = context.saved_tensors, upstream.contiguous()
        out = torch.empty_like(upstream)
        jit(norm_backward_kernel)[(len(out),)](
            upstream, weight, normed, inverse_spreads, out, out.shape[1], BLOCK=256
        )
        return out, (upstream * normed).sum(0).to(weight.dtype), upstream.sum(0)


@kit.case
def layer_norm_function():
    leaves = [
        data(*shape, dtype=F16, seed=seed).requires_grad_()
        for seed, shape in enumerate([(8, 200), (200,), (200,)])
    ]
    out = LayerNorm.apply(*leaves)
    return {
        "result": out,
        "gradients": torch.autograd.grad(out, leaves, data(8, 200, dtype=F16, seed=9)),
    }


def matmul_kernel(a, b, out, M, N, K, TILE: tl.constexpr):
    rows = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    columns = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, 32):
        inner = start + tl.arange(0, 32)
        left = tl.load(a + rows * K + inner[None, :], (rows < M) & (inner[None, :] < K), other=0.0)
        right = tl.load(
            b + inner[:, None] * N + columns, (inner[:, None] < K) & (columns < N), other=0.0
        )
        total = tl.dot(left, right, total)
    tl.store(out + rows * N + columns, total, (rows < M) & (columns < N))


def matmul(dtype):
    """Autotuned. Both tiles add along K in the same order. For fp32, tl.dot uses TF32 by
    default."""
    import triton

    kernel = triton.autotune(
        [triton.Config({"TILE": tile}) for tile in (64, 128)], key=["M", "N", "K"]
    )(jit(matmul_kernel))
    out = torch.empty(100, 72, dtype=dtype, device="cuda")
    kernel[lambda chosen: (blocks(100, chosen["TILE"]), blocks(72, chosen["TILE"]))](
        data(100, 200, dtype=dtype), data(200, 72, dtype=dtype, seed=1), out, 100, 72, 200
    )
    return {"result": out, "_tile": kernel.best_config.kwargs["TILE"]}


for dtype in (F16, BF16, F32):
    kit.add(f"matmul_{kit.short(dtype)}", partial(matmul, dtype), fresh=True)


def histogram_kernel(bins, amounts, totals, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    tl.atomic_add(
        totals + tl.load(bins + at, inside, other=0), tl.load(amounts + at, inside, other=0), inside
    )


@kit.case
def atomic_add():
    """The amounts are small whole numbers, so their order does not matter."""
    seen = {}
    for dtype in (torch.int32, F32, F16):
        totals = seen[kit.short(dtype)] = torch.zeros(16, dtype=dtype, device="cuda")
        jit(histogram_kernel)[(blocks(1000, 128),)](
            kit.integers(16, 1000), kit.integers(5, 1000, seed=1).to(dtype), totals, 1000, BLOCK=128
        )
    return seen


def dropout_kernel(x, out, uniform, normal, bits, rate, seed, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    draw = tl.rand(seed, at)
    tl.store(out + at, tl.where(draw > rate, tl.load(x + at) / (1 - rate), 0.0))
    tl.store(uniform + at, draw)
    tl.store(normal + at, tl.randn(seed, at))
    tl.store(bits + at, tl.randint(seed, at))


@kit.case
def seeded_dropout():
    seen = {
        name: torch.empty(256, dtype=dtype, device="cuda")
        for name, dtype in {
            "result": F32,
            "uniform": F32,
            "normal": F32,
            "bits": torch.int32,
        }.items()
    }
    jit(dropout_kernel)[(2,)](data(256), *seen.values(), 0.25, 123, BLOCK=128)
    return seen


def copy_kernel(x, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at))


def stored_as(dtype):
    """Ties, the ends of each range, and ordinary values, rounded by a store and by torch."""
    edges = [1 + odd * 2.0**-bits for bits in (3, 4, 8, 11) for odd in (1, 3)]
    edges += [
        0.0,
        448,
        464,
        465,
        57344,
        61440,
        65504,
        65520,
        3.4e38,
        2**-9,
        2**-10,
        2**-17,
        2**-25,
        1e-39,
        INF,
        NAN,
    ]
    x = torch.tensor(edges + [-edge for edge in edges], device="cuda")
    x = torch.cat([x, data(256 - len(x), scale=10)])
    out = torch.empty_like(x, dtype=dtype)
    jit(copy_kernel)[(1,)](x, out, BLOCK=256)
    widened = {"triton": out.float(), "torch": x.to(dtype).float()}
    return {
        way: values.nan_to_num(-1.0, INF, -INF).view(torch.int32) for way, values in widened.items()
    }  # Integers must match exactly.


for dtype in (BF16, F16, torch.float8_e4m3fn, torch.float8_e5m2):
    kit.add(f"store_as_{kit.short(dtype)}", partial(stored_as, dtype))


def cumsum_kernel(x, out, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.cumsum(tl.load(x + at), 0))


@kit.case
def cumsum():
    seen = {}
    for x in (
        data(2, 128),
        data(2, 128, dtype=F16),
        data(2, 128, dtype=BF16),
        kit.integers(100, 2, 128),
    ):
        out = seen[kit.short(x.dtype)] = torch.empty_like(x)
        jit(cumsum_kernel)[(2,)](x, out, BLOCK=128)
    return seen


def libdevice_kernel(x, out, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    values = tl.load(x + at)
    tl.store(out + at, libdevice.tanh(values))
    tl.store(out + BLOCK + at, libdevice.log1p(tl.abs(values)))
    tl.store(out + 2 * BLOCK + at, libdevice.pow(tl.abs(values), values))


@kit.case
def libdevice_calls():
    out = torch.empty(3, 128, device="cuda")
    jit(libdevice_kernel)[(1,)](data(128), out, BLOCK=128)
    return dict(zip(["tanh", "log1p", "pow"], out, strict=True))

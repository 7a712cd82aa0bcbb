"""Matmuls, convolutions, RNNs and attention: their values, and how far each lies from float64.

A test's tolerance is met or missed by that distance, so "$errors" must match within a factor of 2.
"""

import contextlib
from functools import partial

import torch
import torch.nn.functional as F
from fidelity.kit import BF16, F16, F32, add, attempt, data, fill, integers, short, switched
from torch.nn.attention import SDPBackend, sdpa_kernel


def against_float64(function, *inputs, context=contextlib.nullcontext):
    def run(inputs):
        inputs = [x.detach().requires_grad_() for x in inputs]
        result = function(*inputs)
        return [
            result,
            *torch.autograd.grad(
                result, inputs, data(*result.shape, seed=9, dtype=BF16).to(result)
            ),
        ]

    with context():
        results = run(inputs)
    exact = run([x.cpu().double() for x in inputs])
    errors = [
        ((x.cpu().double() - y).norm() / y.norm()).item()
        for x, y in zip(results, exact, strict=True)
    ]
    return {"results": results, "$errors": errors}


MATMUL, CUDNN = torch.backends.cuda.matmul, torch.backends.cudnn
KINDS = {
    "float16": (F16, contextlib.nullcontext),
    "bfloat16": (BF16, contextlib.nullcontext),
    "float32": (F32, contextlib.nullcontext),
}
SHAPES = [
    (1, 768, 768),
    (4, 4096, 1024),
    (2, 2, 2),
    (8, 8, 8),
    (5, 7, 3),
    (16, 16, 16),
    (32, 64, 10),
    (64, 64, 64),
    (100, 100, 100),
    (33, 257, 65),
    (128, 768, 3072),
    (128, 3072, 768),
    (512, 512, 512),
    (1024, 384, 1152),
    (64, 16384, 64),
    (16, 65536, 16),
    (256, 128, 5027),
]
for kind, (dtype, context) in (
    KINDS | {"tf32": (F32, partial(switched, MATMUL, "allow_tf32", True))}
).items():
    for m, k, n in SHAPES:
        for name, function, shapes in (
            ("mm", torch.mm, [(m, k), (k, n)]),
            ("linear", F.linear, [(m, k), (n, k), (n,)]),
        ):
            add(
                f"{name}-{m}x{k}x{n}-{kind}",
                lambda f=function, s=shapes, t=dtype, c=context: against_float64(
                    f, *(data(*shape, dtype=t, seed=i) for i, shape in enumerate(s)), context=c
                ),
                keep=64,
            )
    add(
        f"bmm-{kind}",
        lambda t=dtype, c=context: against_float64(
            torch.bmm, data(12, 96, 64, dtype=t), data(12, 64, 96, dtype=t, seed=1), context=c
        ),
        keep=64,
    )


def partial_sums_overflow(m, k, n):
    """The first half of each sum is past fp16's range, and the second half cancels it."""
    a = torch.full((m, k), 16.0, dtype=F16, device="cuda")
    a[:, k // 2 :] = -16
    return a @ torch.full((k, n), 2.0**20 / k, dtype=F16, device="cuda")


for m, k, n in SHAPES:
    if k >= 64 and k % 2 == 0:
        add(f"partial_sums_overflow-{m}x{k}x{n}", partial(partial_sums_overflow, m, k, n), keep=4)
        add(
            f"fp16_accumulation-{m}x{k}x{n}",
            lambda m=m, k=k, n=n: against_float64(
                torch.mm,
                data(m, k, dtype=F16),
                data(k, n, dtype=F16, seed=1),
                context=partial(switched, MATMUL, "allow_fp16_accumulation", True),
            ),
            keep=64,
        )


def scaled_mm(m, k, n, fast, out_dtype):
    a, b = data(m, k, dtype=torch.float8_e4m3fn), data(n, k, dtype=torch.float8_e4m3fn, seed=1).t()
    one = torch.ones((), device="cuda")
    result, exact = (
        torch._scaled_mm(a, b, one, one, out_dtype=out_dtype, use_fast_accum=fast),
        a.cpu().double() @ b.cpu().double(),
    )
    return {
        "results": result,
        "$errors": [((result.cpu().double() - exact).norm() / exact.norm()).item()],
    }


for shape in ((16, 32, 16), (64, 128, 64), (128, 1024, 256), (256, 8192, 256)):
    for fast in (False, True):
        for dtype in (F32, BF16):
            add(
                f"scaled_mm-{shape}-fast_{fast}-{short(dtype)}",
                partial(scaled_mm, *shape, fast, dtype),
                keep=64,
            )

CONVOLUTIONS = {  # function, input, weight, options
    "tiny": (F.conv2d, (1, 1, 8, 8), (2, 1, 3, 3), {}),
    "mnist": (F.conv2d, (16, 1, 28, 28), (32, 1, 3, 3), {}),
    "stem": (F.conv2d, (2, 3, 64, 64), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
    "narrow": (F.conv2d, (2, 4, 16, 16), (8, 4, 3, 3), {"padding": 1}),
    "small": (F.conv2d, (2, 16, 16, 16), (16, 16, 3, 3), {"padding": 1}),
    "medium": (F.conv2d, (8, 32, 32, 32), (64, 32, 3, 3), {"padding": 1}),
    "wide": (F.conv2d, (4, 128, 14, 14), (128, 128, 3, 3), {"padding": 1}),
    "odd": (F.conv2d, (3, 37, 15, 17), (21, 37, 3, 3), {"dilation": 2}),
    "pointwise": (F.conv2d, (4, 256, 14, 14), (64, 256, 1, 1), {}),
    "patches": (F.conv2d, (2, 3, 64, 64), (192, 3, 16, 16), {"stride": 16}),
    "grouped": (F.conv2d, (4, 64, 14, 14), (64, 16, 3, 3), {"groups": 4}),
    "depthwise": (F.conv2d, (4, 64, 14, 14), (64, 1, 3, 3), {"groups": 64}),
    "transposed": (F.conv_transpose2d, (4, 64, 8, 8), (64, 32, 4, 4), {"stride": 2}),
    "sound": (F.conv1d, (2, 80, 300), (96, 80, 3), {"padding": 1}),
    "volume": (F.conv3d, (2, 16, 8, 8, 8), (32, 16, 3, 3, 3), {}),
}


def convolve(name, dtype, context, channels_last):
    function, image, weight, options = CONVOLUTIONS[name]
    inputs = [data(*image, dtype=dtype), data(*weight, dtype=dtype, seed=1)]
    inputs = [x.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else x for x in inputs]
    return against_float64(partial(function, **options), *inputs, context=context)


def recur(kind, width, dtype, context):
    layer = fill(kind(width, width, 2))
    return against_float64(
        lambda x: layer.to(dtype).to(x)(x)[0], data(12, 8, width, dtype=dtype), context=context
    )


for kind, (dtype, context) in (
    KINDS | {"float32_without_tf32": (F32, partial(switched, CUDNN, "allow_tf32", False))}
).items():
    for name in CONVOLUTIONS:
        for last in (False, True):
            add(
                f"convolution-{name}{'-channels_last' * last}-{kind}",
                partial(convolve, name, dtype, context, last),
                keep=64,
            )
    for layer in (torch.nn.LSTM, torch.nn.GRU, torch.nn.RNN):
        for width in (8, 128):
            add(
                f"{layer.__name__}-{width}-{kind}",
                partial(recur, layer, width, dtype, context),
                keep=64,
            )

ATTENTIONS = {  # query, keys, options
    "plain": ((2, 4, 96, 64), (2, 4, 96, 64), {}),
    "causal": ((2, 4, 300, 64), (2, 4, 300, 64), {"is_causal": True}),
    "causal_oblong": ((1, 2, 24, 32), (1, 2, 80, 32), {"is_causal": True}),
    "decoding": ((2, 8, 1, 128), (2, 8, 700, 128), {}),
    "one_key": ((2, 2, 8, 64), (2, 2, 1, 64), {}),
    "grouped": ((1, 8, 64, 64), (1, 2, 64, 64), {"enable_gqa": True}),
    "odd_width": ((1, 2, 33, 20), (1, 2, 33, 20), {}),
    "wide": ((1, 1, 64, 256), (1, 1, 64, 256), {}),
    "too_wide": ((1, 1, 16, 512), (1, 1, 16, 512), {}),
    "three_dimensions": ((3, 40, 32), (3, 40, 32), {}),
    "bool_mask": (
        (2, 4, 48, 64),
        (2, 4, 48, 64),
        {"attn_mask": lambda q: integers(4, 2, 1, 48, 48) > 0},
    ),
    "odd_bool_mask": (
        (2, 4, 13, 64),
        (2, 4, 13, 64),
        {"attn_mask": lambda q: integers(4, 13, 13) > 0},
    ),
    "bias": (
        (2, 4, 48, 64),
        (2, 4, 48, 64),
        {"attn_mask": lambda q: data(1, 4, 48, 48, dtype=BF16).to(q.dtype)},
    ),
    "empty_rows": (
        (1, 2, 16, 64),
        (1, 2, 16, 64),
        {"attn_mask": lambda q: torch.ones(16, 16, dtype=torch.bool).tril(-3)},
    ),
    "minus_inf_rows": (
        (1, 2, 16, 64),
        (1, 2, 16, 64),
        {"attn_mask": lambda q: torch.full((16, 16), -torch.inf, dtype=q.dtype).triu(-2)},
    ),
}


def attend(name, dtype, backend, packed):
    query, keys, options = ATTENTIONS[name]
    inputs = [
        data(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate((query, keys, keys))
    ]
    inputs = [x.transpose(-2, -3).contiguous().transpose(-2, -3) if packed else x for x in inputs]

    def call(function, q, k, v):
        return function(
            q,
            k,
            v,
            **{
                key: value(q).to(q.device) if callable(value) else value
                for key, value in options.items()
            },
        )

    context = (
        partial(sdpa_kernel, getattr(SDPBackend, backend)) if backend else contextlib.nullcontext
    )
    with context():
        choice = attempt(lambda: SDPBackend(call(torch._fused_sdp_choice, *inputs)).name)
    return {"choice": choice} | against_float64(
        partial(call, F.scaled_dot_product_attention), *inputs, context=context
    )


for name in ATTENTIONS:
    for dtype in (F16, BF16, F32):
        add(
            f"attention-{name}-heads_inside-{short(dtype)}",
            partial(attend, name, dtype, None, True),
            keep=64,
        )
        for backend in (None, "MATH", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"):
            add(
                f"attention-{name}-{backend or 'default'}-{short(dtype)}",
                partial(attend, name, dtype, backend, False),
                keep=64,
            )

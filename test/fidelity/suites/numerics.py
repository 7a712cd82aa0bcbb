"""Arithmetic at realistic sizes and at the edges of each format, where a GPU's rounding shows."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from fidelity.kit import BF16, F16, F32, add, attempt, data, integers, short

NAMES = [
    "abs",
    "acos",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "ceil",
    "cos",
    "cosh",
    "digamma",
    "erf",
    "erfc",
    "erfinv",
    "exp",
    "exp2",
    "expm1",
    "frac",
    "lgamma",
    "log",
    "log10",
    "log1p",
    "log2",
    "logit",
    "reciprocal",
    "round",
    "rsqrt",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "tan",
    "tanh",
]
UNARY = {name: getattr(torch, name) for name in NAMES}
UNARY |= {
    name: getattr(F, name)
    for name in [
        "elu",
        "gelu",
        "hardsigmoid",
        "hardswish",
        "leaky_relu",
        "logsigmoid",
        "mish",
        "relu",
        "selu",
        "silu",
        "softplus",
    ]
}
UNARY |= {
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "cube": lambda x: x**3,
    "power": lambda x: x**1.7,
    "base": lambda x: 10000**x,
}
UNARY |= {
    f"to_{short(t)}": partial(torch.Tensor.to, dtype=t)
    for t in (
        F16,
        BF16,
        torch.float8_e4m3fn,
        torch.float8_e5m2,
        torch.int8,
        torch.uint8,
        torch.int16,
        torch.int32,
        torch.int64,
        torch.bool,
    )
}


def every_value(dtype):
    """All 65,536 values of a 16-bit format, or as many spread over fp32."""
    bits = torch.arange(-(2**15), 2**15, dtype=torch.int32)
    return (
        (bits * 65536 + bits * 12345 % 65536).view(F32).cuda()
        if dtype == F32
        else bits.short().view(dtype).cuda()
    )


def edges(dtype):
    info = torch.finfo(dtype)
    sizes = [0, info.tiny / 4, info.tiny, 0.1, 1, 3, 300, info.max, math.inf]
    return torch.tensor([*sizes, *(-float(size) for size in sizes), math.nan]).to("cuda", dtype)


def with_gradients(function, *inputs):
    inputs = [x.requires_grad_() if x.is_floating_point() else x for x in inputs]
    result = function(*inputs)
    if not result.requires_grad or result.itemsize == 1:
        return result
    wanted = [x for x in inputs if x.requires_grad]
    return result, attempt(
        lambda: torch.autograd.grad(
            result, wanted, data(*result.shape, dtype=result.dtype, seed=99), allow_unused=True
        )
    )


def apart(result):
    """One tensor for each value, so that a large one does not hide an error in a small one."""
    if isinstance(result, torch.Tensor):
        return list(result.detach().cpu().unbind())
    return [apart(part) for part in result] if isinstance(result, tuple) else result


BINARY = [
    "add",
    "sub",
    "mul",
    "div",
    "pow",
    "fmod",
    "remainder",
    "floor_divide",
    "atan2",
    "hypot",
    "maximum",
    "minimum",
    "fmax",
    "copysign",
    "logaddexp",
    "xlogy",
    "nextafter",
]
SCALARS = {
    "add": lambda x: x + 70000.0,
    "rsub": lambda x: 0.1 - x,
    "mul": lambda x: x * 1e-9,
    "div": lambda x: x / 3,
    "rdiv": lambda x: 3 / x,
    "alpha": lambda x: x.add(x, alpha=1e5),
    "clamp": lambda x: x.clamp(-1e5, 1e-9),
    "compare": lambda x: x > 0.1,
    "equal": lambda x: x == 0.1,
    "masked_fill": lambda x: x.masked_fill(x > 1, -1e9),
    "where": lambda x: torch.where(x > 1, x, -1e9),
    "fill": lambda x: x.fill_(1e5),
    "times_device_scalar": lambda x: x * torch.tensor(65536.0, device="cuda"),
    "times_cpu_scalar": lambda x: x * torch.tensor(65536.0),
    "over_device_scalar": lambda x: x / torch.tensor(65536.0, device="cuda"),
    "lerp": lambda x: x.lerp(x.flip(0), 0.999),
    "addcmul": lambda x: x.addcmul(x, x, value=1e-3),
    "addcdiv": lambda x: x.addcdiv(x, x + 1, value=-1e5),
    "mod": lambda x: x % 0.3,
    "foreach_mul": lambda x: torch._foreach_mul([x], 1e5),
    "foreach_add": lambda x: torch._foreach_add([x], 1e-8),
    "foreach_times_tensor": lambda x: torch._foreach_mul([x], torch.tensor(65536.0, device="cuda")),
    "nan_to_num": torch.nan_to_num,
    "foreach_norm": lambda x: torch._foreach_norm([x[:7], x[:8], x]),
    "threshold": lambda x: F.threshold(x, 0.1, 1e5),
}
ROWS = {
    "sum": lambda x: x.sum(),
    "sum_rows": lambda x: x.sum(-1),
    "sum_columns": lambda x: x.sum(0),
    "mean": lambda x: x.mean(),
    "mean_of_large": lambda x: (x.abs() * 900).mean(),
    "mean_rows": lambda x: x.mean(-1),
    "var": lambda x: x.var(-1),
    "std": lambda x: x.std(),
    "norm": lambda x: x.norm(),
    "norm_of_large": lambda x: (x * 30).norm(dim=-1),
    "logsumexp": lambda x: x.logsumexp(-1),
    "cumsum": lambda x: x.cumsum(-1),
    "cumsum_columns": lambda x: x.cumsum(0),
    "cumsum_flat": lambda x: x.flatten().abs().div(64).cumsum(0),
    "cumprod": lambda x: (1 + x / 64).cumprod(-1),
    "prod": lambda x: (1 + x / 64).prod(-1),
    "logcumsumexp": lambda x: x.logcumsumexp(-1),
    "softmax": lambda x: x.softmax(-1),
    "softmax_columns": lambda x: x.softmax(0),
    "log_softmax": lambda x: x.log_softmax(-1),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[-1:], x[0], x[1]),
    "rms_norm": lambda x: F.rms_norm(x, x.shape[-1:], x[0]),
    "group_norm": lambda x: F.group_norm(x[None], 1, x[:, 0], x[:, 1]),
    "batch_norm": lambda x: F.batch_norm(x, None, None, x[0], x[1], True),
    "normalize": lambda x: F.normalize(x),
    "cosine": lambda x: F.cosine_similarity(x, x.flip(0)),
    "mse": lambda x: F.mse_loss(x * 9, x.flip(0)),
    "cross_entropy": lambda x: F.cross_entropy(x, integers(x.shape[1], len(x))),
    "bce": lambda x: F.binary_cross_entropy_with_logits(x, x.detach().sigmoid()),
    "cross_entropy_smoothed": lambda x: F.cross_entropy(
        x, integers(x.shape[1], len(x)), label_smoothing=0.1
    ),
    "embedding": lambda x: F.embedding(integers(3, 200), x),
    "gather_rows": lambda x: x[integers(3, 200)],
    "adaptive_avg_pool": lambda x: F.adaptive_avg_pool2d(x[None], 1),
    "bilinear": lambda x: F.interpolate(x[None, None], scale_factor=0.7, mode="bilinear"),
    "bicubic": lambda x: F.interpolate(x[None, None], scale_factor=0.7, mode="bicubic"),
    "topk": lambda x: x.topk(5).indices,
    "argsort": lambda x: x.argsort(),
}
for dtype in (F16, BF16, F32):
    kind = short(dtype)
    for name, f in UNARY.items():
        add(f"every_value-{name}-{kind}", lambda f=f, t=dtype: f(every_value(t)), keep=512)
        add(f"edges-{name}-{kind}", lambda f=f, t=dtype: apart(with_gradients(f, edges(t))))
        add(
            f"ordinary-{name}-{kind}",
            lambda f=f, t=dtype: with_gradients(f, data(8192, dtype=t, scale=2)),
            keep=64,
        )
    for name in BINARY:
        f = getattr(torch, name)
        add(
            f"edges-{name}-{kind}",
            lambda f=f, t=dtype: list(f(edges(t)[:, None], edges(t))),
        )
        add(
            f"ordinary-{name}-{kind}",
            lambda f=f, t=dtype: with_gradients(
                f, data(8192, dtype=t), data(8192, dtype=t, seed=1)
            ),
            keep=64,
        )
    for name, f in SCALARS.items():
        add(
            f"scalar-{name}-{kind}",
            lambda f=f, t=dtype: [f(edges(t)), f(data(4096, dtype=t))],
            keep=64,
        )
    for name, f in ROWS.items():
        for shape in ((6, 50), (64, 768), (8, 20000)):
            add(
                f"rows-{name}-{shape}-{kind}",
                lambda f=f, t=dtype, s=shape: with_gradients(f, data(*s, dtype=t)),
                keep=64,
            )


def stepped(optimizer, dtype, **options):
    weight = data(3000, dtype=dtype).requires_grad_()
    optimizer = optimizer([weight], lr=1e-2, **options)
    for step in range(4):
        weight.grad = data(3000, dtype=dtype, seed=step + 1, scale=1e-3)
        optimizer.step()
    return weight, [value for _, value in sorted(optimizer.state[weight].items())]


for dtype in (F16, BF16, F32):
    for optimizer, options in (
        (torch.optim.AdamW, {}),
        (torch.optim.SGD, {"momentum": 0.9, "weight_decay": 0.1}),
    ):
        for path in ({"foreach": False}, {"foreach": True}, {"fused": True}):
            add(
                f"optimizer-{optimizer.__name__}-{path}-{short(dtype)}",
                partial(stepped, optimizer, dtype, **options, **path),
                keep=64,
            )

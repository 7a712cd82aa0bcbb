"""Work whose every bit follows from surveys/tensor_core.py and from IEEE arithmetic."""

from functools import partial

import torch
import torch.nn.functional as F
from fidelity.kit import BF16, F16, F32, add, data, fill, short
from torch import nn

SHAPES = [
    (8, 64, 64),
    (32, 128, 512),
    (64, 64, 64),
    (104, 384, 1152),
    (256, 256, 256),
    (256, 768, 768),
    (1024, 512, 128),
]
FORMS = {
    "mm": lambda a, b, bias: a @ b,
    "linear": lambda a, b, bias: F.linear(a, b.t().contiguous(), bias),
    "weight_gradient": lambda a, b, bias: a.t().contiguous().t() @ b,
    "bmm": lambda a, b, bias: torch.stack([a, -2 * a]) @ torch.stack([b, b.flip(0)]),
    "to_float32": lambda a, b, bias: torch.mm(a, b, out_dtype=F32),
}


def product(form, m, k, n, dtype, scale):
    return FORMS[form](
        data(m, k, dtype=dtype, scale=scale),
        data(k, n, dtype=dtype, seed=1),
        data(n, dtype=dtype, seed=2, scale=scale),
    )


def train(width, batch, dtype, bias, steps=12):
    layers = [layer for _ in range(3) for layer in (nn.Linear(width, width, bias), nn.ReLU())][:-1]
    model = fill(nn.Sequential(*layers)).cuda()
    optimizer, scaler = (
        torch.optim.SGD(model.parameters(), 0.1),
        torch.amp.GradScaler(enabled=dtype == F16),
    )
    for step in range(steps):
        with torch.autocast("cuda", dtype):
            loss = F.mse_loss(
                model(data(batch, width, seed=step)), data(batch, width, seed=100 + step)
            )
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    return {"weights": list(model.parameters()), "loss": loss}


for dtype in (F16, BF16):
    for shape in SHAPES:
        for form in FORMS:
            add(
                f"{form}-{shape}-{short(dtype)}", partial(product, form, *shape, dtype, 1), keep=512
            )
    add(
        f"subnormal_inputs-{short(dtype)}",
        partial(product, "to_float32", 256, 256, 256, dtype, torch.finfo(dtype).tiny / 8),
        keep=512,
    )
    for width, batch in ((64, 32), (128, 64), (256, 128), (512, 256)):
        for bias in (False, True):
            add(
                f"training-{width}x{batch}{'-bias' * bias}-{short(dtype)}",
                partial(train, width, batch, dtype, bias),
                keep=512,
            )

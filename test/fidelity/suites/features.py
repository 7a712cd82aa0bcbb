"""What real projects reach on a GPU: tracing, export, counters, and CUDA-only ops."""

from functools import partial

import torch
import torch.nn.functional as F
from fidelity.kit import BF16, F16, F32, add, attempt, case, data, fill, integers, short
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

LAYERS = {
    "conv1d": (lambda: nn.Conv1d(4, 4, 3), (2, 4, 9)),
    "conv2d": (
        lambda: nn.Sequential(
            nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(36, 2)
        ),
        (2, 4, 5, 5),
    ),
    "transposed": (lambda: nn.ConvTranspose2d(4, 4, 3), (2, 4, 5, 5)),
    "gru": (lambda: nn.GRU(8, 8), (3, 6, 8)),
    "lstm": (lambda: nn.LSTM(8, 8), (3, 6, 8)),
    "rms_norm": (lambda: nn.RMSNorm(8), (3, 8)),
    "encoder": (lambda: nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), (2, 5, 16)),
}


def converted(name, convert):
    make, shape = LAYERS[name]
    layer = fill(make()).cuda().half().eval()
    with torch.no_grad():
        return convert(layer, data(*shape, dtype=F16))(data(*shape, dtype=F16, seed=1))


CONVERSIONS = {
    "trace": torch.jit.trace,
    "script": lambda layer, x: torch.jit.script(layer),
    "export": lambda layer, x: torch.export.export(
        layer, (x,), dynamic_shapes=({0 if x.dim() != 3 else 1: torch.export.Dim.AUTO},)
    ).module(),
}
for name in LAYERS:
    for how, convert in CONVERSIONS.items():
        if not (
            how == "script" and name in ("gru", "lstm")
        ):  # A scripted RNN cannot be called on its own.
            add(
                f"{how}-{name}",
                lambda name=name, convert=convert: converted(name, convert),
                tolerance=0.01,
            )


def flops(function):
    with FlopCounterMode(display=False) as counter:
        function().sum().backward()
    return counter.get_total_flops()


for dtype in (F16, F32):

    def q(heads, dtype=dtype):
        return data(1, heads, 16, 16, dtype=dtype).requires_grad_()

    add(
        f"flops-attention-{short(dtype)}",
        lambda q=q: flops(lambda: F.scaled_dot_product_attention(q(4), q(4), q(4))),
    )
    if dtype == F32:  # In 16 bits, torch 2.11's counter raises.
        add(
            f"flops-grouped_attention-{short(dtype)}",
            lambda q=q: flops(
                lambda: F.scaled_dot_product_attention(q(4), q(2), q(2), enable_gqa=True)
            ),
        )
    add(
        f"flops-convolution-{short(dtype)}",
        lambda q=q: flops(lambda: F.conv2d(q(4), q(4)[..., :3, :3])),
    )


@case
def which_attention_kernels_can_be_used():
    cuda, answers = (
        torch.backends.cuda,
        {"flash is built": torch.backends.cuda.is_flash_attention_available()},
    )
    for dtype in (F16, BF16, F32):
        for width in (20, 64, 256, 512):
            for masked in (False, True):
                q = data(1, 2, 16, width, dtype=dtype)
                call = cuda.SDPAParams(
                    q, q, q, data(16, 16, dtype=dtype) if masked else None, 0.0, False, False
                )
                answers[f"{short(dtype)} {width} masked={masked}"] = [
                    cuda.can_use_flash_attention(call),
                    cuda.can_use_efficient_attention(call),
                    cuda.can_use_cudnn_attention(call),
                ]
    return answers


@case(fresh=True, seconds=200, tolerance=0.01)
def compiled_flex_attention():
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    q = data(1, 2, 2048, 16, dtype=F16).requires_grad_()
    mask = create_block_mask(lambda b, h, i, j: (i >= j) & (i - j < 300), None, None, 2048, 2048)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = torch.compile(flex_attention)(
        q, q, q, lambda score, b, h, i, j: score + (j - i) * 0.01, mask
    )
    result.sum().backward()
    extra = torch.cuda.max_memory_allocated() - before
    return {
        "result": result,
        "gradient": q.grad,
        "memory is linear": extra < 8 * 2**20,
        "_extra bytes": extra,
    }


@case(fresh=True, seconds=200)
def streams_under_compile():
    def function(x):
        stream = torch.cuda.default_stream(x.device)
        with stream:
            x = x + 1
        with torch.cuda.stream(stream):
            return x + 1

    return torch.compile(function)(data(4))


@case(tolerance=0.02)
def int4_weights():
    packed = torch.ops.aten._convert_weight_to_int4pack(integers(256, 16, 128).byte(), 2)
    scales = data(8, 16, 2, dtype=BF16, scale=0.1)
    return {
        "packed": packed,
        "product": torch.ops.aten._weight_int4pack_mm(data(3, 256, dtype=BF16), packed, 32, scales),
    }


@case
def int8_products():
    def int8(*shape):
        return (integers(255, *shape) - 127).to(torch.int8)

    def product(m, k, n):
        return torch._int_mm(int8(m, k), int8(n, k).t())

    return {
        str(shape): attempt(partial(product, *shape))
        for shape in ((32, 16, 8), (16, 16, 8), (32, 12, 8), (32, 16, 7))
    }


@case
def grouped_products():
    ends = torch.tensor([8, 8, 32], dtype=torch.int32, device="cuda")
    return {
        short(t): attempt(
            lambda t=t: torch._grouped_mm(
                data(32, 16, dtype=t), data(3, 24, 16, dtype=t, seed=1).mT, ends
            )
        )
        for t in (BF16, F16, F32)
    }


@case(tolerance=0.01)
def attention_over_jagged_sequences():
    x = torch.nested.nested_tensor(
        [data(n, 2, 16, dtype=F16, seed=n) for n in (3, 9)], layout=torch.jagged
    ).transpose(1, 2)
    return F.scaled_dot_product_attention(x, x, x).values()


@case
def compressed_sparse_products():
    dense = data(8, 8).relu()
    return {
        short(t): attempt(lambda t=t: dense.to(t).to_sparse_csr() @ data(8, 4, dtype=t, seed=1))
        for t in (F32, F16)
    }


@case
def autocast_to_float32():
    with torch.autocast("cuda", dtype=F32):
        return data(4, 4, dtype=F16, scale=600) @ data(4, 4, dtype=F16, scale=600)


@case
def batch_norm_of_one_permuted_image():
    image = data(8, 8, 3).requires_grad_()
    return torch.autograd.grad(
        nn.BatchNorm2d(3).cuda()(image.permute(2, 0, 1)[None]), image, data(1, 3, 8, 8, seed=1)
    )


@case
def median_of_an_expanded_tensor():
    return data(3)[:1].expand(3).median(0).values


@case
def first_fused_sgd_step_is_skipped():
    weight = data(8).requires_grad_()
    optimizer, scaler = torch.optim.SGD([weight], 0.1, 0.9, fused=True), torch.amp.GradScaler()
    [
        torch.full((8,), 5.0, device="cuda") for _ in range(50)
    ]  # What a momentum buffer may then find in its memory.
    for factor in (torch.inf, 1):
        scaler.scale(weight.sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    return {"_moved by": (weight - data(8)).tolist()}

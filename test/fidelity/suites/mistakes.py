"""Ordinary mistakes and edge cases, where CUDA may not do what the CPU does."""

import contextlib
import copy
import io
import pickle
from functools import partial
from math import inf, nan

import numpy as np
import torch
import torch.nn.functional as F
from fidelity.kit import BF16, F16, F32, F64, add, attempt, case, data, fill, integers, short
from torch import nn
from torch.nn.utils import rnn

gpu, cpu, half = data, partial(data, device="cpu"), partial(data, dtype=F16)
on_gpu = partial(torch.tensor, device="cuda")
attention = F.scaled_dot_product_attention


def table(prefix, cases, run=lambda function: function(), **options):
    for name, function in cases.items():
        add(f"{prefix}_{name}", partial(run, function), **options)


def layer(module, dtype=F32):
    return fill(module).to("cuda", dtype)


def assign(tensor, index, value):
    tensor[index] = value
    return tensor


def step_after_moving(device, move, **options):
    """A model moves or is cast after its optimizer has built its state."""
    model = fill(nn.Linear(4, 4)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), **options)
    for change in (nn.Module.train, move):
        optimizer.zero_grad()
        change(model)(cpu(2, 4).to(model.weight)).sum().backward()
        optimizer.step()
    return model.weight


def scale_and_step(model):
    scaler, optimizer = torch.amp.GradScaler(), torch.optim.SGD(model.parameters())
    scaler.scale(model.weight.float().mean().cuda()).backward()
    scaler.step(optimizer)
    return model.weight


def mixed_dtypes(make, given, own):
    return layer(make(), own)(gpu(2, 4, 4, dtype=given))


def under_autocast(function):
    with torch.autocast("cuda"):
        return function()


table(
    "devices",
    {
        "add": lambda: gpu(4) + cpu(4),
        "add_cpu_first": lambda: cpu(4) + gpu(4),
        "add_cpu_scalar": lambda: gpu(4) + cpu(),
        "add_cpu_one_element": lambda: gpu(4) + cpu(1),
        "add_gpu_scalar_to_cpu": lambda: cpu(4) + gpu(),
        "add_in_place_into_cpu_scalar": lambda: cpu().add_(gpu()),
        "add_out_on_cpu": lambda: torch.add(gpu(4), 1, out=cpu(4)),
        "add_numpy": lambda: gpu(4) + np.ones(4),
        "addcmul_cpu_scalars": lambda: [
            attempt(lambda: gpu(4).addcmul(gpu(4), cpu())),
            attempt(lambda: gpu(4).addcmul(cpu(), gpu(4))),
        ],
        "compare": lambda: gpu(4) == cpu(4),
        "equal": lambda: torch.equal(gpu(4), cpu(4)),
        "allclose": lambda: torch.allclose(gpu(4), cpu(4)),
        "clamp_cpu_scalar": lambda: gpu(4).clamp(min=cpu()),
        "maximum_cpu_scalar": lambda: torch.maximum(gpu(4), cpu()),
        "power_of_cpu_scalar": lambda: torch.tensor(2.0) ** gpu(4),
        "lerp_cpu_scalar_weight": lambda: gpu(4).lerp(gpu(4, seed=1), torch.tensor(0.5)),
        "mm": lambda: gpu(4, 4) @ cpu(4, 4),
        "mv": lambda: gpu(4, 4) @ cpu(4),
        "dot": lambda: gpu(4) @ cpu(4),
        "bmm": lambda: cpu(2, 4, 4) @ gpu(2, 4, 4),
        "solve": lambda: torch.linalg.solve(gpu(4, 4), cpu(4)),
        "cat": lambda: torch.cat([gpu(4), cpu(4)]),
        "cat_empty_cpu": lambda: torch.cat([torch.tensor([]), gpu(4)]),
        "stack_cpu_scalar": lambda: torch.stack([gpu(), cpu()]),
        "where_cpu_condition": lambda: torch.where(cpu(4) > 0, gpu(4), 0.0),
        "where_cpu_scalar_condition": lambda: torch.where(
            torch.tensor(True), gpu(4), gpu(4, seed=1)
        ),
        "masked_fill_cpu_mask": lambda: gpu(4).masked_fill(cpu(4) > 0, 0),
        "masked_select_cpu_mask": lambda: gpu(4).masked_select(cpu(4) > 0),
        "index_gpu_by_cpu": lambda: gpu(4)[torch.tensor([0, 2])],
        "index_cpu_by_gpu": lambda: cpu(4)[on_gpu([0, 2])],
        "index_cpu_by_gpu_scalar": lambda: cpu(4)[on_gpu(2)],
        "index_cpu_by_gpu_mask": lambda: cpu(4)[gpu(4) > 0],
        "assign_cpu_to_slice": lambda: assign(gpu(4), slice(2), cpu(2, seed=1)),
        "assign_cpu_to_indices": lambda: assign(gpu(4), on_gpu([0, 2]), cpu(2)),
        "assign_gpu_to_cpu_indices": lambda: assign(cpu(4), [0, 2], gpu(2)),
        "index_select": lambda: gpu(4).index_select(0, torch.tensor([0])),
        "gather": lambda: gpu(4).gather(0, torch.tensor([0])),
        "scatter": lambda: gpu(4).scatter(0, torch.tensor([0]), 1.0),
        "repeat_interleave": lambda: gpu(2).repeat_interleave(torch.tensor([1, 2])),
        "bucketize": lambda: torch.bucketize(gpu(4), torch.tensor([0.0, 1.0])),
        "isin": lambda: torch.isin(integers(4, 4), torch.tensor([0, 1])),
        "tensor_split_at_gpu_indices": lambda: gpu(4).tensor_split(on_gpu([1, 2])),
        "foreach_add": lambda: torch._foreach_add([gpu(4)], [cpu(4)]),
        "stft_cpu_window": lambda: torch.stft(
            gpu(64), 16, window=torch.ones(16), return_complex=True
        ),
        "linear_cpu_input": lambda: layer(nn.Linear(4, 4))(cpu(2, 4)),
        "linear_cpu_weight": lambda: nn.Linear(4, 4)(gpu(2, 4)),
        "conv_cpu_input": lambda: layer(nn.Conv2d(2, 2, 3))(cpu(1, 2, 4, 4)),
        "conv_cpu_weight": lambda: nn.Conv2d(2, 2, 3)(gpu(1, 2, 4, 4)),
        "embedding_cpu_input": lambda: layer(nn.Embedding(4, 4))(torch.tensor([1])),
        "embedding_cpu_weight": lambda: nn.Embedding(4, 4)(on_gpu([1])),
        "batch_norm_cpu_weight": lambda: nn.BatchNorm2d(2)(gpu(2, 2, 4, 4)),
        "layer_norm_cpu_weight": lambda: nn.LayerNorm(4)(gpu(2, 4)),
        "lstm_cpu_input": lambda: layer(nn.LSTM(4, 4))(cpu(3, 2, 4)),
        "gru_cpu_state": lambda: layer(nn.GRU(4, 4))(gpu(3, 2, 4), cpu(1, 2, 4)),
        "attention_cpu_mask": lambda: attention(*[half(1, 2, 8, 8)] * 3, attn_mask=cpu(8, 8) > -1),
        "cross_entropy_cpu_labels": lambda: F.cross_entropy(gpu(2, 4), torch.tensor([0, 1])),
        "cross_entropy_cpu_weight": lambda: F.cross_entropy(
            gpu(2, 4), on_gpu([0, 1]), torch.ones(4)
        ),
        "mse_cpu_target": lambda: F.mse_loss(gpu(4), cpu(4)),
        "pack_gpu_lengths": lambda: rnn.pack_padded_sequence(gpu(3, 2, 4), on_gpu([3, 2])),
        "backward_cpu_gradient": lambda: (gpu(4).requires_grad_() * 2).backward(cpu(4)),
        "set_cpu_grad": lambda: setattr(gpu(4).requires_grad_(), "grad", cpu(4)),
        "set_cpu_storage": lambda: gpu(4).set_(cpu(4).untyped_storage()),
        "optimize_a_moved_leaf": lambda: torch.optim.SGD([cpu(4).requires_grad_().cuda()]),
        "adam_state_left_on_cpu": partial(step_after_moving, "cpu", nn.Module.cuda),
        "scaler_with_cpu_weights": lambda: scale_and_step(fill(nn.Linear(4, 4))),
        "cpu_generator_for_gpu": lambda: torch.rand(4, device="cuda", generator=torch.Generator()),
        "gpu_generator_for_cpu": lambda: torch.rand(4, generator=torch.Generator("cuda")),
        "cpu_generator_for_randperm": lambda: torch.randperm(
            4, device="cuda", generator=torch.Generator()
        ),
        "cpu_rng_state_for_gpu": lambda: torch.Generator("cuda").set_state(torch.get_rng_state()),
        "rng_state_on_gpu": lambda: torch.Generator("cuda").set_state(
            torch.cuda.get_rng_state().cuda()
        ),
        "numpy": lambda: gpu(4).numpy(),
        "numpy_forced": lambda: gpu(4).numpy(force=True),
        "numpy_with_grad": lambda: gpu(4).requires_grad_().numpy(),
        "numpy_array_of_scalars": lambda: np.array([gpu(), gpu()]),
        "apply": lambda: gpu(4).apply_(abs),
        "histogram": lambda: torch.histogram(gpu(8), 2),
        "pin_a_gpu_tensor": lambda: gpu(4).pin_memory(),
        "pin_in_a_gpu_factory": lambda: torch.zeros(4, device="cuda", pin_memory=True),
        "missing_card_factory": lambda: torch.zeros(4, device="cuda:7"),
        "missing_card_to": lambda: cpu(4).to("cuda:7"),
        "missing_card_set_device": lambda: torch.cuda.set_device(7),
        "missing_card_properties": lambda: torch.cuda.get_device_properties(7),
        "missing_card_synchronize": lambda: torch.cuda.synchronize(7),
        "set_device_to_cpu": lambda: torch.cuda.set_device("cpu"),
    },
)

table(
    "dtypes",
    {
        "mm": lambda: half(4, 4) @ gpu(4, 4),
        "mm_half_by_bfloat16": lambda: half(4, 4) @ gpu(4, 4, dtype=BF16),
        "mm_of_integers": lambda: integers(4, 4, 4) @ integers(4, 4, 4),
        "mv": lambda: half(4, 4) @ gpu(4),
        "dot": lambda: half(4) @ gpu(4),
        "dot_of_integers": lambda: integers(4, 4) @ integers(4, 4),
        "bmm": lambda: half(2, 4, 4) @ gpu(2, 4, 4),
        "linear_half_input": lambda: layer(nn.Linear(4, 4))(half(2, 4)),
        "linear_double_input": lambda: layer(nn.Linear(4, 4))(gpu(2, 4, dtype=F64)),
        "linear_float_bias": lambda: F.linear(half(2, 4), half(4, 4), gpu(4)),
        "conv_half_input": lambda: layer(nn.Conv2d(2, 2, 3))(half(1, 2, 4, 4)),
        "conv_half_weight": lambda: F.conv2d(gpu(1, 2, 4, 4), half(2, 2, 3, 3)),
        "conv_byte_input": lambda: F.conv2d(integers(9, 1, 2, 4, 4).byte(), gpu(2, 2, 3, 3)),
        "conv_of_integers": lambda: F.conv2d(integers(9, 1, 2, 4, 4), integers(9, 2, 2, 3, 3)),
        **{
            f"{name}_{short(given)}_input_{short(own)}_weight": partial(
                mixed_dtypes, make, given, own
            )
            for name, make in {
                "batch_norm": partial(nn.BatchNorm1d, 4),
                "layer_norm": partial(nn.LayerNorm, 4),
                "group_norm": partial(nn.GroupNorm, 2, 4),
                "rms_norm": partial(nn.RMSNorm, 4),
                "prelu": nn.PReLU,
                "lstm": partial(nn.LSTM, 4, 4),
            }.items()
            for given, own in ((F16, F32), (F32, F16))
        },
        "gru_half_state": lambda: layer(nn.GRU(4, 4))(gpu(3, 2, 4), half(1, 2, 4)),
        "attention_float_key": lambda: attention(
            half(1, 2, 8, 8), gpu(1, 2, 8, 8), half(1, 2, 8, 8)
        ),
        "attention_float_mask": lambda: attention(*[half(1, 2, 8, 8)] * 3, attn_mask=gpu(8, 8)),
        "attention_integer_mask": lambda: attention(
            *[half(1, 2, 8, 8)] * 3, attn_mask=integers(2, 8, 8)
        ),
        "mse_backward": lambda: torch.autograd.grad(
            F.mse_loss(x := half(4).requires_grad_(), gpu(4, seed=1)), x
        ),
        "mse_backward_double_target": lambda: torch.autograd.grad(
            F.mse_loss(x := gpu(4).requires_grad_(), gpu(4, dtype=F64, seed=1)), x
        ),
        "bce": lambda: F.binary_cross_entropy(half(4).sigmoid(), gpu(4).sigmoid()),
        "bce_under_autocast": lambda: under_autocast(
            lambda: F.binary_cross_entropy(gpu(4).sigmoid(), gpu(4).sigmoid())
        ),
        "bce_with_logits_integer_target": lambda: F.binary_cross_entropy_with_logits(
            gpu(4), integers(2, 4)
        ),
        "cross_entropy_float_weight": lambda: F.cross_entropy(
            half(2, 4), on_gpu([0, 1]), gpu(4).abs()
        ),
        "cross_entropy_int32_labels": lambda: F.cross_entropy(gpu(2, 4), on_gpu([0, 1]).int()),
        "cross_entropy_float_labels": lambda: F.cross_entropy(gpu(2, 4), on_gpu([0.0, 1.0])),
        "cross_entropy_byte_label_map": lambda: F.cross_entropy(
            gpu(2, 4, 2, 2), integers(4, 2, 2, 2).byte()
        ),
        "ctc_loss_in_half": lambda: F.ctc_loss(
            half(4, 1, 3).log_softmax(2), on_gpu([[1]]), [4], [1]
        ),
        "embedding_float_input": lambda: F.embedding(on_gpu([1.0]), gpu(4, 4)),
        "grid_sample": lambda: F.grid_sample(
            half(1, 1, 4, 4), gpu(1, 2, 2, 2), align_corners=False
        ),
        "interpolate_bytes": lambda: F.interpolate(
            integers(99, 1, 1, 2, 2).byte(), scale_factor=2, mode="bilinear"
        ),
        "max_pool_of_integers": lambda: F.max_pool2d(integers(9, 1, 1, 4, 4), 2),
        "softmax_of_integers": lambda: integers(4, 4).softmax(0),
        "index_put": lambda: assign(half(4), on_gpu([0, 2]), gpu(2)),
        "index_add": lambda: half(4).index_add(0, on_gpu([0, 2]), gpu(2)),
        "scatter": lambda: half(4).scatter(0, on_gpu([0, 2]), gpu(2)),
        "masked_scatter": lambda: half(4).masked_scatter(gpu(4) > 0, gpu(4)),
        "masked_fill_overflows_half": lambda: half(4).masked_fill(gpu(4) > 0, -1e9),
        "masked_fill_byte_mask": lambda: gpu(4).masked_fill(integers(2, 4).byte(), 0),
        "fill_overflows_half": lambda: half(4).fill_(1e9),
        "clamp_beyond_half": lambda: half(4).clamp(-1e9, 1e9),
        "add_alpha_beyond_half": lambda: half(4, scale=1e-3).add(half(4, scale=1e-3), alpha=1e6),
        "where": lambda: torch.where(gpu(4) > 1, half(4), gpu(4)),
        "where_overflows_half": lambda: torch.where(gpu(4) > 1, half(4), -1e9),
        "cat": lambda: torch.cat([half(2), gpu(2, dtype=BF16)]),
        "lerp": lambda: half(4).lerp(gpu(4), 0.5),
        "inverse_in_half": lambda: half(4, 4).inverse(),
        "fft_in_half_of_odd_size": lambda: torch.fft.rfft(half(6)),
        "fft_in_bfloat16": lambda: torch.fft.rfft(gpu(8, dtype=BF16)),
        "cdist_in_half": lambda: torch.cdist(half(2, 4), half(3, 4)),
        "adam_state_left_in_float": partial(step_after_moving, "cuda", nn.Module.half),
        "fused_adam_state_left_in_float": partial(
            step_after_moving, "cuda", nn.Module.half, fused=True
        ),
        "scaler_with_half_weights": lambda: scale_and_step(layer(nn.Linear(4, 4), F16)),
        "scaler_with_bfloat16_weights": lambda: scale_and_step(layer(nn.Linear(4, 4), BF16)),
    },
)


# Values that a kernel rejects. Each entry is an op, an argument it accepts, and one it does not.

REJECTED = {
    "index": (lambda i: torch.ones(4, device="cuda")[i], [0, 3], [0, 4]),
    "index_put": (
        lambda i: torch.ones(4, device="cuda").index_put_((i,), i.float()),
        [0, 3],
        [0, -5],
    ),
    "index_select_negative": (
        lambda i: torch.ones(4, 2, device="cuda").index_select(0, i),
        [0, 3],
        [0, -1],
    ),
    "index_add": (
        lambda i: torch.ones(4, device="cuda").index_add_(0, i, i.float()),
        [0, 3],
        [0, 4],
    ),
    "gather": (lambda i: torch.ones(4, device="cuda").gather(0, i), [0, 3], [0, 4]),
    "scatter": (lambda i: torch.ones(4, device="cuda").scatter_(0, i, 2.0), [0, 3], [0, -1]),
    "embedding": (lambda i: F.embedding(i, torch.ones(4, 8, device="cuda")), [0, 3], [0, 4]),
    "embedding_bag": (
        lambda i: F.embedding_bag(i, torch.ones(4, 8, device="cuda")),
        [[0, 3]],
        [[0, 4]],
    ),
    "one_hot": (lambda i: F.one_hot(i, 4), [0, 3], [0, 4]),
    "label": (lambda i: F.cross_entropy(torch.ones(2, 4, device="cuda"), i), [0, 3], [0, 4]),
    "label_negative_unreduced": (
        lambda i: F.cross_entropy(torch.ones(2, 4, device="cuda"), i, reduction="none"),
        [0, 3],
        [0, -1],
    ),
    "label_map": (
        lambda i: F.cross_entropy(torch.ones(1, 4, 1, 2, device="cuda"), i),
        [[[0, 3]]],
        [[[0, 255]]],
    ),
    "bce_input": (lambda p: F.binary_cross_entropy(p, torch.ones_like(p)), [0.5], [1.5]),
    "bce_nan_input": (lambda p: F.binary_cross_entropy(p, torch.ones_like(p)), [0.5], [nan]),
    "bce_target": (lambda p: F.binary_cross_entropy(torch.full_like(p, 0.5), p), [0.5], [2.0]),
    "multinomial_nan": (lambda p: p.multinomial(1), [0.5, 0.5], [0.5, nan]),
    "multinomial_zeros": (lambda p: p.multinomial(2, replacement=True), [0.5, 0.5], [0.0, 0.0]),
    "bernoulli": (torch.bernoulli, [0.5], [1.5]),
    "poisson": (torch.poisson, [1.0], [-1.0]),
    "normal_std": (lambda std: torch.normal(0.0, std), [1.0], [-1.0]),
    "bincount_negative": (torch.bincount, [0, 1], [0, -1]),
    "repeats_negative": (torch.repeat_interleave, [2, 1], [2, -1]),
    "repeats_unlike_output_size": (partial(torch.repeat_interleave, output_size=3), [2, 1], [2, 2]),
    "masked_scatter_short_source": (
        lambda m: m.float().masked_scatter(m, torch.ones(1, device="cuda")),
        [True, False],
        [True, True],
    ),
    "assert_async": (torch._assert_async, True, False),
}


def rejected(entry):
    """The GPU is kept busy, so that the call returns before its kernel runs unless it waits for
    it."""
    operation, good, bad = entry[0], on_gpu(entry[1]), on_gpu(entry[2])
    operation(good)
    torch.cuda._sleep(500_000_000)
    calls = {
        "call": lambda: operation(bad),
        "synchronize": torch.cuda.synchronize,
        "later op": lambda: torch.ones(1, device="cuda"),
        "later read": good.tolist,
    }
    return {
        name: result if isinstance(result := attempt(call), Exception) else "ok"
        for name, call in calls.items()
    }


table("rejected", REJECTED, rejected, fresh=True)


# Arithmetic that C++ leaves undefined.

INTEGERS = torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
EXTREMES = [
    nan,
    inf,
    -inf,
    -0.9,
    -1.0,
    -1.5,
    -129.0,
    127.9,
    128.0,
    255.9,
    256.0,
    300.0,
    40000.0,
    -40000.0,
    70000.0,
    2.0**31,
    -(2.0**31) - 512,
    2.0**32 + 1024,
    2.0**63,
    -(2.0**64),
    1e30,
]


def divide_by_zero(dtype):
    x = torch.tensor([0, 1, 7, -7]).to("cuda", dtype)
    divisions = {
        "floor": partial(torch.div, rounding_mode="floor"),
        "trunc": partial(torch.div, rounding_mode="trunc"),
        "remainder": torch.remainder,
        "fmod": torch.fmod,
    }
    return {
        name: {
            "by a tensor": attempt(lambda f=f: f(x, torch.zeros_like(x)).tolist()),
            "by a number": attempt(lambda f=f: f(x, 0).tolist()),
        }
        for name, f in divisions.items()
    }


def cast_extremes(dtype):
    return {
        short(source): torch.tensor(EXTREMES, dtype=F64).to(source).cuda().to(dtype).tolist()
        for source in (F16, BF16, F32, F64)
    }


for dtype in INTEGERS:
    add(f"divide_{short(dtype)}_by_zero", partial(divide_by_zero, dtype))
for dtype in (*INTEGERS, torch.uint16, torch.uint32, torch.uint64, torch.bool):
    add(f"cast_extremes_to_{short(dtype)}", partial(cast_extremes, dtype))

table(
    "edge",
    {
        "cast_while_copying": lambda: [
            on_gpu(EXTREMES).to("cpu", torch.int32),
            torch.tensor(EXTREMES).to("cuda", torch.int32),
        ],
        "cast_extremes_to_float8": lambda: [
            on_gpu(EXTREMES).to(dtype).float() for dtype in (torch.float8_e4m3fn, torch.float8_e5m2)
        ],
        "negative_integer_power": lambda: on_gpu([0, 1, -1, 2]) ** on_gpu([-1, -1, -1, -1]),
        "shift_too_far": lambda: [
            shift(on_gpu([1, 1, -8, -8]), on_gpu([64, -1, 70, -1]))
            for shift in (torch.Tensor.__lshift__, torch.Tensor.__rshift__)
        ],
        "signed_zeros": lambda: [
            f(on_gpu([-0.0, 0.0])).signbit()
            for f in (
                F.relu,
                torch.amax,
                torch.amin,
                lambda x: x.clamp(min=0),
                lambda x: x.sort()[0],
            )
        ],
        "all_labels_ignored": lambda: F.cross_entropy(gpu(2, 4), on_gpu([-100, -100])),
        "attention_fully_masked": lambda: (
            attention(*[half(1, 1, 8, 8)] * 3, attn_mask=gpu(8, 8) > 99).isnan().any()
        ),
        "multinomial_too_few_chances": lambda: on_gpu([1.0, 0.0, 0.0]).multinomial(2),
        "singular_inverse": lambda: torch.ones(3, 3, device="cuda").inverse(),
        "indefinite_cholesky": lambda: torch.linalg.cholesky(-torch.eye(3, device="cuda")),
        "svd_of_nan": lambda: torch.linalg.svdvals(gpu(3, 3) * nan),
        "eigh_of_nan": lambda: torch.linalg.eigvalsh(gpu(3, 3) * nan),
        "lstsq_rank_deficient": lambda: (
            torch.linalg.lstsq(on_gpu([[1.0, 0.0], [1.0, 0.0], [1.0, 0.0]]), gpu(3, 1))
            .solution.isfinite()
            .all()
        ),
        "lstsq_cpu_driver": lambda: torch.linalg.lstsq(gpu(3, 2), gpu(3, 1), driver="gelsd"),
        "rnn_backward_in_eval": lambda: (
            layer(nn.LSTM(4, 4)).eval()(gpu(3, 2, 4))[0].sum().backward()
        ),
        "rnn_double_backward": lambda: (
            torch.autograd.grad(
                layer(nn.GRU(4, 4))(x := gpu(3, 2, 4).requires_grad_())[0].sum(),
                x,
                create_graph=True,
            )[0]
            .sum()
            .backward()
        ),
        "rnn_strided_state": lambda: (
            layer(nn.GRU(4, 4, 2))(gpu(3, 2, 4), gpu(2, 2, 4).transpose(0, 1))[0].shape
        ),
        "attention_double_backward": lambda: (
            torch.autograd.grad(
                attention(*[x := gpu(1, 1, 8, 8).requires_grad_()] * 3).sum(), x, create_graph=True
            )[0]
            .sum()
            .backward()
        ),
    },
)


# Which of several equal answers is given.

TIES = {
    "topk": lambda x: x.topk(5).indices,
    "topk_smallest": lambda x: x.topk(5, largest=False).indices,
    "topk_unsorted": lambda x: x.topk(5, sorted=False).indices,
    "topk_unsorted_distinct": lambda x: gpu(*x.shape).topk(5, sorted=False).indices,
    "sort": lambda x: x.argsort(),
    "sort_descending": lambda x: x.argsort(descending=True),
    "sort_stable": lambda x: x.argsort(stable=True, descending=True),
    "argmax": lambda x: [x.argmax(), x.argmax(1), x.argmin(1)],
    "max": lambda x: [x.max(1).indices, x.min(1).indices],
    "cummax": lambda x: x.cummax(1).indices,
    "mode": lambda x: list(x.mode(1)),
    "max_pool": lambda x: F.max_pool1d(x, 4, return_indices=True)[1],
    "unique_unsorted": lambda x: list(
        x.unique(sorted=False, return_inverse=True, return_counts=True)
    ),
    "nan": lambda x: [
        f(x.masked_fill(x == 1, nan))
        for f in (torch.argmax, torch.argmin, torch.argsort, lambda x: x.topk(5)[1])
    ],
}
table(
    "ties",
    TIES,
    lambda pick: {size: pick(integers(3, 2, size).float()) for size in (8, 30, 100, 1000, 5000)},
)


def any_of_the_ties(pick):
    """These kernels let the tied elements race, so the index is kept only to be read."""
    x = integers(3, 2, 100).float()
    values, indices = pick(x)
    return {
        "values": values,
        "index is valid": torch.equal(x.gather(1, indices[:, None])[:, 0], values),
        "_indices": indices,
    }


table(
    "ties",
    {"median": lambda x: x.median(1), "kthvalue": lambda x: x.kthvalue(40, 1)},
    any_of_the_ties,
)


@contextlib.contextmanager
def deterministic(warn_only=False):
    torch.use_deterministic_algorithms(True, warn_only=warn_only)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def duplicate_writes(write):
    def winners():
        return [
            write(
                torch.zeros(1, device="cuda"),
                torch.zeros(size, dtype=torch.long, device="cuda"),
                torch.arange(size, dtype=F32, device="cuda"),
            ).item()
            for size in (4, 32, 100, 100_000)
        ]

    seen = {"_racing": [winners() for _ in range(3)]}
    with deterministic():
        return seen | {"deterministic": attempt(winners)}


table(
    "duplicates",
    {
        "assignment": assign,
        "scatter": lambda x, index, values: x.scatter_(0, index, values),
        "index_copy": lambda x, index, values: x.index_copy_(0, index, values),
        "put": lambda x, index, values: x.put_(index, values),
    },
    duplicate_writes,
)


def backward_of(function, *shape, dtype=F32):
    return lambda: function(gpu(*shape, dtype=dtype).requires_grad_()).sum().backward()


def when_deterministic(function):
    """Only whether the op is refused."""
    with deterministic():
        function()
    return "ok"


table(
    "deterministic",
    {
        "matmul": lambda: gpu(4, 4) @ gpu(4, 4),
        "cumsum": lambda: gpu(8).cumsum(0),
        "histc": lambda: gpu(8).histc(),
        "bincount_with_weights": lambda: integers(4, 8).bincount(gpu(8)),
        "median_with_indices": lambda: gpu(8).median(0),
        "kthvalue": lambda: gpu(8).kthvalue(2),
        "index_add": lambda: gpu(4).index_add(0, integers(4, 8), gpu(8)),
        "scatter_reduce_prod": lambda: gpu(4).scatter_reduce(0, integers(4, 8), gpu(8), "prod"),
        "label_map_loss": lambda: F.cross_entropy(gpu(2, 4, 2, 2), integers(4, 2, 2, 2)),
        "ctc_loss": backward_of(
            lambda x: F.ctc_loss(x.log_softmax(2), on_gpu([[1]]), [4], [1]), 4, 1, 3
        ),
        "adaptive_avg_pool": backward_of(lambda x: F.adaptive_avg_pool2d(x, 3), 1, 2, 8, 8),
        "adaptive_max_pool": backward_of(lambda x: F.adaptive_max_pool2d(x, 3), 1, 2, 8, 8),
        "avg_pool3d": backward_of(lambda x: F.avg_pool3d(x, 2), 1, 2, 4, 4, 4),
        "max_pool3d": backward_of(lambda x: F.max_pool3d(x, 2), 1, 2, 4, 4, 4),
        "bilinear": backward_of(
            lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"), 1, 2, 4, 4
        ),
        "bicubic": backward_of(
            lambda x: F.interpolate(x, scale_factor=2, mode="bicubic"), 1, 2, 4, 4
        ),
        "reflection_pad": backward_of(lambda x: F.pad(x, (1, 1, 1, 1), "reflect"), 1, 2, 4, 4),
        "grid_sample": backward_of(
            lambda x: F.grid_sample(x, gpu(1, 2, 2, 2), align_corners=False), 1, 2, 4, 4
        ),
        "attention": backward_of(lambda x: attention(x, x, x), 1, 2, 8, 8, dtype=F16),
    },
    when_deterministic,
)


@case(fresh=True)
def deterministic_warn_only():
    with deterministic(warn_only=True):
        backward_of(lambda x: F.adaptive_avg_pool2d(x, 3), 1, 2, 8, 8)()
        backward_of(lambda x: attention(x, x, x), 1, 2, 8, 8)()
        return gpu(8).histc(2)


@case
def deterministic_fills_empty_tensors():
    with deterministic():
        return [torch.empty(2, dtype=dtype, device="cuda") for dtype in (F16, torch.int32)]


# Sizes past what a launch grid or a library allows.

MANY = 70_000


def forward_and_backward(entry):
    function, shape, *dtype = entry
    x = torch.ones(shape, dtype=dtype[0] if dtype else F32, device="cuda", requires_grad=True)
    y = function(x)
    torch.cuda.synchronize()
    return {
        "shape": list(y.shape),
        "backward": attempt(lambda: (y.sum().backward(), torch.cuda.synchronize()) and "ok"),
    }


def attend_with(backend, x):
    with nn.attention.sdpa_kernel(getattr(nn.attention.SDPBackend, backend)):
        return attention(x, x, x)


table(
    "huge",
    {
        "attention_batch_in_half": (lambda x: attention(x, x, x), (MANY, 1, 2, 8), F16),
        "attention_batch_in_float": (lambda x: attention(x, x, x), (MANY, 1, 2, 8)),
        "attention_batch_with_dropout": (
            lambda x: attention(x, x, x, dropout_p=0.1),
            (MANY, 1, 2, 8),
        ),
        "attention_batch_in_flash": (partial(attend_with, "FLASH_ATTENTION"), (MANY, 1, 2, 8), F16),
        "attention_heads": (lambda x: attention(x, x, x), (1, MANY, 2, 8)),
        "reflection_pad1d_batch": (lambda x: F.pad(x, (1, 1), "reflect"), (MANY, 1, 2)),
        "reflection_pad2d_batch": (lambda x: F.pad(x, (1, 1, 1, 1), "reflect"), (MANY, 1, 2, 2)),
        "replication_pad2d_channels": (
            lambda x: F.pad(x, (1, 1, 1, 1), "replicate"),
            (1, MANY, 2, 2),
        ),
        "grid_sample_batch": (
            lambda x: F.grid_sample(x, x.new_zeros(MANY, 1, 1, 2), align_corners=True),
            (MANY, 1, 2, 2),
        ),
        "conv_batch": (lambda x: F.conv2d(x, x.new_ones(2, 1, 2, 2)), (MANY, 1, 2, 2)),
        "conv_output_channels": (lambda x: F.conv1d(x, x.new_ones(MANY, 1, 2)), (1, 1, 2)),
        "batch_norm_batch": (lambda x: layer(nn.BatchNorm1d(2)).eval()(x), (MANY, 2, 2)),
        "instance_norm_batch": (F.instance_norm, (MANY, 1, 2)),
        "max_pool_batch": (lambda x: F.max_pool2d(x, 2), (MANY, 1, 2, 2)),
        "adaptive_avg_pool_batch": (lambda x: F.adaptive_avg_pool2d(x, 2), (MANY, 1, 3, 3)),
        "interpolate_batch": (lambda x: F.interpolate(x, scale_factor=2), (MANY, 1, 2, 2)),
        "bmm_batch": (lambda x: x @ x, (MANY, 2, 2)),
        "cdist_batch": (lambda x: torch.cdist(x, x, p=1), (MANY, 2, 2)),
        "many_dimensions": (
            lambda x: x.permute(*reversed(range(26))).expand([2] * 26).sum(0),
            (2, 1) * 13,
            F16,
        ),
    },
    forward_and_backward,
)
add("huge_multinomial_categories", lambda: torch.ones(2**24 + 1, device="cuda").multinomial(1))


# Names, printing, default devices and files.


def saved(value):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return file


def unpickled(tensor):
    return pickle.loads(pickle.dumps(tensor))


table(
    "text",
    {
        "dtypes": lambda: [
            repr(on_gpu([1, 0]).to(dtype))
            for dtype in (F16, BF16, F32, F64, torch.int64, torch.bool, torch.cfloat)
        ],
        "scalar_and_empty": lambda: [
            str(on_gpu(1.5)),
            f"{on_gpu(1.5)}",
            str(on_gpu([])),
            str(gpu(0, 3)),
        ],
        "with_grad": lambda: [
            str(x)
            for x in (
                gpu(2).requires_grad_() * 2,
                cpu(2).requires_grad_().cuda(),
                nn.Parameter(gpu(2)),
            )
        ],
        "summarized": lambda: str(torch.arange(2000, device="cuda").view(40, 50)),
        "sparse": lambda: str(torch.eye(2, device="cuda").to_sparse()),
        "storage": lambda: str(on_gpu([1], dtype=torch.uint8).untyped_storage()),
        "type_names": lambda: [
            gpu(1).to(dtype).type() for dtype in (F16, BF16, F32, F64, torch.int64, torch.bool)
        ],
    },
)
table(
    "legacy",
    {
        "type_conversion": lambda: [
            cpu(2).type("torch.cuda.HalfTensor"),
            gpu(2).type(torch.FloatTensor),
            cpu(2).type_as(half(1)),
        ],
        "isinstance": lambda: [
            isinstance(gpu(1), kind)
            for kind in (torch.cuda.FloatTensor, torch.cuda.HalfTensor, torch.FloatTensor)
        ],
        "cpu_constructor_with_a_device": lambda: torch.Tensor([1.0], device="cuda"),
        "cpu_constructor_of_a_gpu_tensor": lambda: torch.FloatTensor(gpu(2)),
        "new": lambda: gpu(2).new([1.0, 2.0]),
    },
)
add(
    "legacy_gpu_constructor",
    lambda: [torch.cuda.FloatTensor([1.0]), torch.cuda.LongTensor(2).zero_()],
    fresh=True,
)
table(
    "load",
    {
        "plain": lambda: torch.load(saved(half(2, 3).T)),
        "mapped_to_cpu": lambda: torch.load(saved(gpu(2)), map_location="cpu"),
        "mapped_to_gpu": lambda: torch.load(saved(cpu(2)), map_location="cuda"),
        "mapped_to_a_missing_card": lambda: torch.load(saved(gpu(2)), map_location="cuda:7"),
        "pinned": lambda: torch.load(saved(cpu(2).pin_memory())).is_pinned(),
        "pickle_and_deepcopy": lambda: [unpickled(gpu(2)), copy.deepcopy(gpu(2))],
    },
)


def default_device_facts():
    def shuffled():
        return len(list(torch.utils.data.DataLoader(range(4), shuffle=True)))

    calls = {
        "factory": lambda: torch.ones(2),
        "default": torch.get_default_device,
        "repr": lambda: repr(torch.ones(1)),
        "module": lambda: nn.Linear(2, 2).weight.device,
        "from_numpy": lambda: torch.from_numpy(np.ones(2)),
        "as_tensor": lambda: torch.as_tensor(np.ones(2)),
        "legacy constructor": lambda: torch.Tensor([1.0]),
        "shuffled loader": shuffled,
        "pack": lambda: rnn.pack_padded_sequence(gpu(3, 2, 1), [3, 2]).batch_sizes,
        "rng state": lambda: torch.get_rng_state().device,
    }
    return {name: attempt(call) for name, call in calls.items()}


@case(fresh=True)
def set_default_device():
    torch.set_default_device("cuda")
    try:
        return default_device_facts()
    finally:
        torch.set_default_device(None)


@case(fresh=True)
def set_default_tensor_type():
    torch.set_default_tensor_type(torch.cuda.FloatTensor)
    try:
        return default_device_facts()
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)

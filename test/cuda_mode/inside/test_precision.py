"""TF32 and fp16 sums, under the switches, cards and ops that no recording covers."""

import contextlib
import copy
import json
import lzma
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from fidelity.kit import switched
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close

from torch_ampdev import _C, ampdev

MATMUL, CUDNN = torch.backends.cuda.matmul, torch.backends.cudnn
SURVEY = Path(__file__).parents[2] / "fidelity/recordings/h100/convolution_survey.jsonl.xz"
FINE = 1 + 2**-12  # TF32 rounds it to 1.


def tf32_matmuls():
    return switched(MATMUL, "fp32_precision", "tf32")


def rounded(x):
    """fp16 has TF32's 10 bits of fraction, and frexp keeps the value within its range."""
    if x.is_complex():
        return torch.complex(rounded(x.real), rounded(x.imag))
    fraction, exponent = torch.frexp(x.cpu())
    return torch.ldexp(fraction.half().double(), exponent)


def distance(got, exact):
    return ((got.cpu() - exact).norm() / exact.norm()).item()


PRODUCTS = {
    "mm": lambda c, a, b: a[0] @ b[0],
    "few rows": lambda c, a, b: a[0, :2] @ b[0],
    "addmm_": lambda c, a, b: c.clone().addmm_(a[0], b[0], alpha=2),
    "bmm": lambda c, a, b: a @ b,
    "tiny batch": lambda c, a, b: a[:1, :3, :3].expand(64, 3, 3) @ b[:1, :3, :3].expand(64, 3, 3),
    "baddbmm.out": lambda c, a, b: torch.baddbmm(c, a, b, out=c.new_empty(0)),
    "addbmm": lambda c, a, b: torch.addbmm(c, a, b),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
@pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)
def test_a_product_rounds_its_factors_and_nothing_else(isa, product, dtype):
    c, a, b = (torch.randn(shape, dtype=dtype) for shape in ((13, 35), (2, 13, 401), (2, 401, 35)))
    with tf32_matmuls():
        got = product(c.cuda(), a.cuda(), b.cuda())
    assert distance(got, product(c.to(rounded(c).dtype), rounded(a), rounded(b))) < 1e-6


def test_ties_go_to_even_and_no_nan_is_lost(isa):
    ties = torch.tensor([1 + 2**-11, 1 + 3 * 2**-11, -torch.inf, 2.0**-136])
    nans = torch.tensor([0x7F800001, -1], dtype=torch.int32).view(torch.float32)
    rows = F.pad(torch.cat([ties, nans])[:, None], (0, 1)).cuda()
    with tf32_matmuls():
        got = (rows @ torch.ones(2, 2, device="cuda"))[:, 0].cpu()
    wanted = torch.tensor([1, 1 + 2**-9, -torch.inf, 2.0**-136, torch.nan, torch.nan])
    assert_close(got, wanted, rtol=0, atol=0, equal_nan=True)


def test_vectors_and_linear_algebra_stay_in_fp32():
    a = torch.randn(40, 40) + 9 * torch.eye(40)
    calls = (lambda a: a @ a[0], lambda a: a[0] @ a[1], lambda a: a.pinverse(), torch.matrix_exp)
    with tf32_matmuls():
        assert max(distance(call(a.cuda()), call(a.double())) for call in calls) < 2e-5


def which_round():
    """Whether a matmul, a convolution and an RNN each lose the last bits of their input."""
    x, ones = torch.full((2, 2, 64), FINE, device="cuda"), torch.ones(64, 64, device="cuda")
    layer = nn.RNN(64, 64, nonlinearity="relu", bias=False, device="cuda")
    nn.init.ones_(layer.weight_ih_l0)
    results = x @ ones, F.conv1d(x.mT, ones[..., None]), layer(x)[0]
    return tuple({64: True, 64 * FINE: False}[result[0, 0, 0].item()] for result in results)


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        (lambda: [], (False, True, True)),
        (lambda: [torch.inference_mode()], (False, True, True)),
        (lambda: [tf32_matmuls()], (True, True, True)),
        (lambda: [switched(CUDNN.conv, "fp32_precision", "ieee")], (False, False, True)),
        (lambda: [switched(CUDNN.rnn, "fp32_precision", "ieee")], (False, True, False)),
        (lambda: [tf32_matmuls(), switched(CUDNN, "allow_tf32", False)], (True, False, False)),
        (lambda: [switched(CUDNN, "enabled", False)], (False, False, False)),
        (lambda: [tf32_matmuls(), switched(CUDNN, "enabled", False)], (True, True, True)),
        (lambda: [tf32_matmuls(), ampdev.use_model("a100")], (True, True, True)),
        (lambda: [tf32_matmuls(), ampdev.use_model("t4")], (False, False, False)),
        (lambda: [tf32_matmuls(), ampdev.use_model("ascend910b")], (False, False, False)),
    ],
)
def test_each_family_follows_its_switch_and_the_card(settings, wanted):
    with contextlib.ExitStack() as stack:
        for setting in settings():
            stack.enter_context(setting)
        assert which_round() == wanted


@pytest.mark.parametrize(
    ("function", "image", "weight", "options"),
    [
        (F.conv2d, (2, 19, 9, 21), (18, 19, 2, 4), {"padding": 1, "dilation": (2, 1)}),
        (F.conv_transpose2d, (2, 34, 5, 17), (34, 9, 4, 4), {"stride": 2, "groups": 2}),
        (F.conv3d, (2, 8, 4, 5, 6), (9, 8, 3, 3, 3), {}),
        (F.conv1d, (2, 8, 300), (8, 8, 4), {"stride": 100}),  # Too long a stride for our kernel.
    ],
)
@pytest.mark.parametrize("is_channels_last", [False, True])
def test_each_pass_rounds_its_factors(isa, function, image, weight, options, is_channels_last):
    def passes(x, w, bias, prepare):
        leaves = [tensor.requires_grad_() for tensor in (x, w, bias)]
        y = function(*leaves, **options)
        upstream = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
        to_bias = torch.autograd.grad(y, bias, upstream.to(y), retain_graph=True)
        return y, *to_bias, *torch.autograd.grad(y, leaves[:2], prepare(upstream))

    x, w = torch.randn(image), torch.randn(weight)
    bias = torch.randn(function(x, w, **options).size(1))
    if is_channels_last:
        x, w = (tensor.movedim(1, -1).contiguous().movedim(-1, 1) for tensor in (x, w))
    exact = passes(rounded(x), rounded(w), bias.double(), rounded)
    assert (
        max(map(distance, passes(x.cuda(), w.cuda(), bias.cuda(), torch.Tensor.cuda), exact)) < 1e-6
    )


def predict(batch, inputs, outputs, side, kernel, stride, groups, channels_last, **_):
    positions = batch * ((side - 1) // stride + 1) ** 2
    sizes = groups, inputs // groups, outputs // groups, kernel**2, positions
    return _C.passes_that_cudnn_rounds(*sizes, channels_last, stride > 1, kernel > stride)


@pytest.mark.parametrize(
    ("index", "agreement", "roundings_found"),
    [(0, 0.86, 0.85), (1, 0.86, 0.87), (2, 0.77, 0.87)],
    ids=["output", "input", "weight"],
)
def test_the_rule_for_convolutions_fits_the_survey(index, agreement, roundings_found):
    rows = map(json.loads, lzma.decompress(SURVEY.read_bytes()).splitlines())
    recorded, predicted = torch.tensor([(row["tf32"], predict(**row)) for row in rows])[
        ..., index
    ].T
    assert (recorded == predicted).double().mean() >= agreement
    assert predicted[recorded].double().mean() >= roundings_found


@pytest.mark.parametrize(
    ("make", "is_packed", "rounds"),
    [
        (lambda: nn.LSTM(2, 8), False, False),
        (lambda: nn.LSTM(2, 8), True, True),
        (lambda: nn.LSTM(2, 200), False, True),
        (lambda: nn.GRU(2, 200), False, True),
        (lambda: nn.RNN(2, 200), False, False),
    ],
)
def test_an_rnns_steps_round_unless_its_kernel_is_persistent(make, is_packed, rounds):
    layer = make()
    state = torch.randn(1, 3, layer.hidden_size)

    def run(layer, state):
        x = state.new_zeros(2, 3, 2)
        given = (state, state) if layer.mode == "LSTM" else state
        y = layer(pack_padded_sequence(x, [2, 2, 1]) if is_packed else x, given)[0]
        y = y.data if is_packed else y
        return y, *torch.autograd.grad(y.square().sum(), [state, layer.weight_hh_l0])

    exact = run(copy.deepcopy(layer).double(), state.double().requires_grad_())
    with tf32_matmuls():
        errors = map(distance, run(layer.cuda(), state.cuda().requires_grad_()), exact)
    assert [error > 5e-6 for error in errors] == [rounds, rounds, True]


@pytest.mark.parametrize(
    ("card", "total", "overflow"), [("h100", 2048, torch.inf), ("gtx1080ti", 2056, 0)]
)
def test_fp16_sums_round_and_overflow_on_the_way(card, total, overflow):
    a, b = torch.zeros(2, 16, 16), torch.ones(256, 2, dtype=torch.half, device="cuda")
    a[0, 0, 0], a[0, 1:9, 0], a[1, :8], a[1, 8:] = 2048, 1, 600, -600
    a = a.view(2, 256).half().cuda()
    with switched(MATMUL, "allow_fp16_accumulation", True), ampdev.use_model(card):
        assert (a @ b)[:, 0].tolist() == a.mv(b[:, 0]).tolist() == [total, overflow]
        scaled = torch.baddbmm(b[:2], a[None], b[None], alpha=0.5, beta=3)
        assert scaled[0, :, 0].tolist() == [total / 2 + 3, overflow + 3]


def test_the_parts_of_a_long_fp16_sum_can_overflow_together():
    a = torch.tensor([[60.0, -60.0]]).repeat_interleave(2048, 1).half().cuda()
    with switched(MATMUL, "allow_fp16_accumulation", True):
        assert (a @ a.new_ones(4096, 1)).item() == torch.inf


def test_fp16_sums_give_no_fp32_result():
    a = torch.ones(2, 2, dtype=torch.half, device="cuda")
    with switched(MATMUL, "allow_fp16_accumulation", True):
        with pytest.raises(RuntimeError, match="not supported with allowFP16AccumulationCuBLAS"):
            torch.mm(a, a, out_dtype=torch.float32)
        assert torch.mm(a.bfloat16(), a.bfloat16(), out_dtype=torch.float32)[0, 0] == 2

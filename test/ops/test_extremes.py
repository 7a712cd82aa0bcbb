"""The siblings of the recorded cases in which values lie at or beyond the ends of a dtype."""

import math

import pytest
import torch
import torch.nn.functional as F
from support import refused_on_a_gpu
from torch.testing import assert_close

aten = torch.ops.aten
NARROW = [torch.float16, torch.bfloat16]
INT32 = torch.iinfo(torch.int32)
BEYOND, SATURATED = [math.inf, -math.inf, math.nan, -2.5], [INT32.max, INT32.min, 0, -2]

CASTS = {
    "strided": lambda x: x.repeat_interleave(2)[::2].int(),
    "broadcast": lambda x: x.new_empty(4, 3, dtype=torch.int32).T.copy_(x)[1],
    "fp8": lambda x: x.to(torch.float8_e5m2).int(),
    "complex": lambda x: x.cfloat().int(),
    "lazily negated": lambda x: torch._neg_view(-x).int(),
    "to another card": lambda x: x.to(f"{x.device.type}:1", torch.int32),
    "to the host, without waiting": lambda x: x.to("cpu", torch.int32, non_blocking=True),
    "from the host, without waiting": lambda x: x.cpu().to(x.device, torch.int32, True),
}


@pytest.mark.filterwarnings("ignore:Casting complex values")
@pytest.mark.parametrize("name", CASTS)
def test_a_cast_on_the_device_saturates(device, name):
    cast = CASTS[name](torch.tensor(BEYOND, device=device))
    torch.get_device_module(device).synchronize()
    assert cast.tolist() == SATURATED


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16, torch.int64], ids=str)
def test_a_cast_within_range_truncates_as_the_cpu_does(device, dtype):
    for source in (*NARROW, torch.float32, torch.float64):
        x = (torch.rand(300, 150) * 120).to(source).T
        assert_close(x.to(device).to(dtype).cpu(), x.to(dtype), check_stride=True)


def test_scalars_beyond_fp16_are_held_in_fp32(device):
    x = torch.tensor([-math.inf, -2, 2**-10, 3], dtype=torch.half, device=device)
    for result in (x.clamp_max(1e9), x.clone().clamp_min_(-1e9), F.hardtanh(x, -1e9, 1e9)):
        assert torch.equal(result, x)
    assert x[2:3].addcmul(x[2:3], torch.tensor(2.0**20)).item() == 1024


@pytest.mark.parametrize(
    "fill",
    [
        lambda x: torch.where(x > 0, x, -1e9),
        lambda x: x.new_full((), -1e9),
        lambda x: x.fill_(torch.tensor(-1e9)),
    ],
)
def test_a_number_too_large_to_fill_fp16_is_refused(device, fill):
    with refused_on_a_gpu("c10::Half without overflow"):
        assert (fill(torch.zeros(3, dtype=torch.half, device=device)) == -math.inf).all()


@pytest.mark.filterwarnings("error")
def test_an_assigned_number_or_one_on_the_device_overflows_quietly(device):
    x = torch.zeros(3, dtype=torch.half, device=device)
    x[x == 0] = -1e9
    x[:1].fill_(torch.tensor(1e9, device=device))
    assert x.tolist() == [math.inf, -math.inf, -math.inf]


@pytest.mark.parametrize(
    ("name", "argument", "dtype"),
    [("sinh", 710.25, torch.float64), ("cosh", -710.25, torch.float64), ("sinh", 89, torch.int32)],
    ids=str,
)
def test_a_function_overflows_only_where_its_result_does(device, name, argument, dtype):
    result = getattr(torch, name)(torch.full((40,), argument, dtype=dtype, device=device))
    assert result.tolist() == pytest.approx([getattr(math, name)(argument)] * 40)


def test_a_remainder_is_exact_where_the_quotient_overflows(device):
    a, b = (torch.full((40,), x, dtype=torch.double, device=device) for x in (1e300, -3e-300))
    assert torch.remainder(1e300, b).tolist() == [1e300 % -3e-300] * 40
    assert a.fmod_(b).tolist() == [math.fmod(1e300, -3e-300)] * 40


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_a_product_is_held_in_fp32(device, dtype):
    x = (1 + torch.randn(3, 500) / 64).to(dtype)
    exact, moved = x.double().prod(1, keepdim=True).to(dtype), x.to(device)
    assert_close(moved.float().prod(1, keepdim=True, dtype=dtype).cpu(), exact)
    assert_close(torch.prod(moved, 1, True, out=moved.new_empty(0)).cpu(), exact)
    assert_close(moved[0].prod().cpu(), exact[0, 0])


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_logcumsumexp_rounds_each_step_down_a_column(device, isa, dtype):
    x = torch.randn(60, 19).to(dtype)
    x[:2, 0], x[5:7, 1], x[9, 2] = -math.inf, math.inf, math.nan
    rows = [x[0]]
    for row in x[1:]:
        rows.append(torch.logaddexp(rows[-1].double(), row.double()).to(dtype))
    assert_close(x.to(device).logcumsumexp(0).cpu(), torch.stack(rows), equal_nan=True)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_a_threshold_is_rounded_before_it_is_compared(device, dtype):
    x = torch.full((40,), 0.3, dtype=dtype, device=device, requires_grad=True)
    assert x[0].item() > 0.3
    for result in (F.threshold(x, 0.3, 0), F.softshrink(x, 0.3)):
        assert not result.any()
        assert not torch.autograd.grad(result.sum(), x)[0].any()


def test_logits_gradient_is_zero_where_eps_clamps(device):
    x = torch.tensor([0.05, 0.25, 0.5, 0.95], device=device)
    gradient = aten.logit_backward(torch.ones_like(x), x, 0.1)
    assert gradient.tolist() == pytest.approx([0, 16 / 3, 4, 0])

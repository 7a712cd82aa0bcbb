import pytest
import torch
from torch.nn import functional as F

pytestmark = [
    pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str),
    pytest.mark.parametrize("form", ["none", "tanh"]),
]


def value_and_gradient(x, upstream, form):
    gradient = torch.ops.aten.gelu_backward(upstream, x, approximate=form)
    return F.gelu(x, approximate=form), gradient


def test_every_value_is_rounded_once(device, isa, dtype, form):
    x = torch.arange(-(2**15), 2**15).short()
    x = x.view(dtype) if dtype.itemsize == 2 else x / 4096
    x = x[x.abs() < 1e12]  # The tanh form's cube must fit in fp32.
    upstream = torch.rand(x.shape).to(dtype)
    actual = value_and_gradient(x.to(device), upstream.to(device), form)
    exact = value_and_gradient(x.double(), upstream.double(), form)
    for ours, wanted in zip(actual, exact, strict=True):
        rounding = torch.finfo(dtype).eps / 2
        torch.testing.assert_close(ours.cpu().double(), wanted, rtol=1.01 * rounding, atol=1e-6)


def test_non_finite_values_follow_the_formula(device, isa, dtype, form):
    x = torch.tensor([torch.inf, -torch.inf, torch.nan], dtype=dtype, device=device)
    value, gradient = value_and_gradient(x, torch.ones_like(x), form)
    assert value[0] == torch.inf
    assert value[1:].isnan().all()
    assert gradient.isnan().all()


def test_every_overload_and_layout_gives_the_same_bits(device, isa, dtype, form):
    x = torch.randn(37, 42).to(device, dtype)[:, ::2].T
    upstream = torch.randn(21, 1).to(device, dtype).expand_as(x)
    expected = value_and_gradient(x.contiguous(), upstream.contiguous(), form)
    torch.testing.assert_close(value_and_gradient(x, upstream, form), expected, rtol=0, atol=0)

    out = x.new_empty(0)
    torch.ops.aten.gelu_backward.grad_input(upstream, x, approximate=form, grad_input=out)
    assert torch.equal(out, expected[1])
    torch.ops.aten.gelu.out(x, approximate=form, out=out)
    assert torch.equal(out, expected[0])
    torch.ops.aten.gelu_(x, approximate=form)
    assert torch.equal(x, expected[0])

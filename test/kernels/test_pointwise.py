"""The stock CPU's 16-bit kernels are the reference, on every value where that is possible."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

pytestmark = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)

COMPARISONS = [torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge]


def every_value(dtype):
    return torch.arange(-(2**15), 2**15).short().view(dtype)


def assert_same_as_on_the_cpu(device, function, *tensors):
    actual, expected = function(*(t.to(device) for t in tensors)).cpu(), function(*tensors)
    assert_close(actual, expected, rtol=0, atol=0, equal_nan=True, check_stride=True)
    is_number = expected == expected
    assert torch.equal(actual.signbit()[is_number], expected.signbit()[is_number])


@pytest.mark.parametrize(
    "op",
    [torch.frac, torch.sign, torch.sgn, torch.isposinf, torch.isneginf, torch.logical_not],
    ids=lambda op: op.__name__,
)
def test_functions_of_one_value(device, isa, dtype, op):
    for view in (lambda x: x, lambda x: x[3:-2], lambda x: x[::3]):
        assert_same_as_on_the_cpu(device, lambda x, view=view: op(view(x)), every_value(dtype))


@pytest.mark.parametrize("op", [*COMPARISONS, torch.nextafter], ids=lambda op: op.__name__)
def test_functions_of_two_values(device, isa, dtype, op):
    values = every_value(dtype)
    others = torch.tensor([0, -0.0, 1, -0.3, math.inf, -math.inf, math.nan], dtype=dtype)
    assert_same_as_on_the_cpu(device, op, values, others[:, None])
    assert_same_as_on_the_cpu(device, op, others[:, None], values)
    assert_same_as_on_the_cpu(device, op, values[1:], values[torch.randperm(2**16)][1:])


@pytest.mark.parametrize("op", COMPARISONS, ids=lambda op: op.__name__)
def test_a_compared_number_is_first_rounded(device, dtype, op):
    for number in (0.1, 2049, 1e5, -1e39, True, math.nan):
        assert_same_as_on_the_cpu(device, lambda x, n=number: op(x, n), every_value(dtype))


def test_results_go_where_they_are_asked_to(device, isa, dtype):
    def into_gaps(x):
        frame = torch.ones(2 * len(x) + 1, dtype=torch.bool, device=x.device)
        torch.lt(x, x.flip(0), out=frame[1::2])
        return frame

    x = torch.randn(203).mul(3).to(dtype)
    assert_same_as_on_the_cpu(device, into_gaps, x)
    assert_same_as_on_the_cpu(device, lambda x: x.clone().frac_(), x)
    assert_same_as_on_the_cpu(device, lambda x: x.clone().gt_(0), x)
    assert_same_as_on_the_cpu(device, lambda x: x > x.flip(0).float(), x)
    x = x.to(device)
    with pytest.raises(RuntimeError, match="single memory location"):
        torch.frac(x[1:], out=x[:-1])


@pytest.mark.parametrize(("beta", "alpha"), [(1, 1), (0.3, -1.7), (0, 0.1)])
def test_addr_rounds_each_product(device, isa, dtype, beta, alpha):
    matrix, column, row = (torch.randn(shape).to(dtype) for shape in ((13, 37), 13, 37))
    matrix[0, 0] = math.nan
    product = torch.tensor(alpha, dtype=dtype) * column[:, None] * row
    for addend in (matrix, matrix[1]):
        expected = torch.tensor(beta, dtype=dtype) * addend + product if beta else product
        actual = torch.addr(*(t.to(device) for t in (addend, column, row)), beta=beta, alpha=alpha)
        assert_close(actual.cpu(), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_the_losses_gradients_round_each_step(device, isa, dtype, reduction):
    x, target = torch.randn(2, 301).to(dtype)
    upstream = torch.randn(() if reduction == "mean" else 301).mul(64).to(dtype)
    norm = torch.tensor(1 / 301 if reduction == "mean" else 1, dtype=dtype)
    error, delta = x - target, torch.tensor(0.7, dtype=dtype)

    def gradient(loss, **options):
        leaf = x.to(device).requires_grad_()
        value = loss(leaf, target.to(device), reduction=reduction, **options)
        return torch.autograd.grad(value, leaf, upstream.to(device))[0].cpu()

    assert torch.equal(gradient(F.mse_loss), 2 * norm * error * upstream)
    held = norm * upstream * delta * error.sign()
    expected = torch.where(error.abs() > delta, held, norm * error * upstream)
    assert torch.equal(gradient(F.huber_loss, delta=0.7), expected)

"""Python and CPU scalars stay in fp32. A scalar on the device is rounded like any operand."""

import pytest
import torch

NARROW = [torch.float16, torch.bfloat16]

FORMS = {
    "x + s": lambda x, s: x + s,
    "s + x": lambda x, s: s + x,
    "x - s": lambda x, s: x - s,
    "s - x": lambda x, s: s - x,
    "x * s": lambda x, s: x * s,
    "s * x": lambda x, s: s * x,
    "x += s": lambda x, s: x.clone().add_(s),
    "x -= s": lambda x, s: x.clone().sub_(s),
    "out=": lambda x, s: torch.add(x, s, out=x.new_empty(0)),
    "alpha": lambda x, s: torch.sub(x, s, alpha=4),
    "strided": lambda x, s: x[::3] + s,
}


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("scalar", [0.1, torch.tensor(0.1)], ids=["python", "cpu"])
@pytest.mark.parametrize("form", FORMS)
def test_a_host_scalar_is_not_rounded_first(device, dtype, scalar, form):
    x = torch.randn(70_001).to(dtype)
    actual = FORMS[form](x.to(device), scalar)
    assert actual.dtype == dtype
    assert torch.equal(actual.cpu(), FORMS[form](x.float(), scalar).to(dtype))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.int64])
def test_dividing_by_a_host_scalar_multiplies_by_its_reciprocal(device, dtype):
    x = torch.arange(1000).to(dtype)
    assert not torch.equal(x / 7, x * (1 / 7))
    assert torch.equal((x.to(device) / 7).cpu(), x * (1 / 7))
    assert torch.equal((x.to(device) / torch.tensor(7, device=device)).cpu(), x / 7)


def test_a_cpu_scalar_mixes_with_the_device_but_not_the_reverse(device):
    assert (torch.ones(2, device=device) + torch.tensor(1.0)).tolist() == [2, 2]
    assert torch.arange(3, device=device)[torch.tensor([2])].tolist() == [2]
    with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device"):
        torch.ones(2) + torch.tensor(1.0, device=device)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x - True, "with a bool tensor is not supported"),
        (lambda x: x.expand(2, 4).add_(0.1), "more than one element of the written-to tensor"),
        (lambda x: torch.add(x, 0.1, out=x.long()), "can't be cast to the desired output type"),
        (lambda x: x.long().div_(3), "can't be cast to the desired output type"),
    ],
)
def test_bad_arithmetic_is_still_refused(device, call, message):
    with pytest.raises(RuntimeError, match=message):
        call(torch.ones(4, dtype=torch.float16, device=device))

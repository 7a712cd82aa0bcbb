import warnings

import pytest
import torch
from support import refused_on_a_gpu
from torch.testing import assert_close

SAME_DEVICE = "Expected all tensors to be on the same device"

MIXED = {
    "add": lambda a, b: a + b,
    "add_": lambda a, b: a.add_(b),
    "out": lambda a, b: torch.add(a, a, out=b),
    "mm": lambda a, b: a @ b,
    "half_mm": lambda a, b: a.half() @ b.half(),
    "cat": lambda a, b: torch.cat([a, b]),
    "where": lambda a, b: torch.where(a > 0, a, b),
    "equal": torch.equal,
    "conv": lambda a, b: torch.conv1d(a[None], b[None]),
    "index_select": lambda a, b: a.index_select(0, b[0].long()),
    "embedding": lambda a, b: torch.embedding(a, b.long()),
    "foreach": lambda a, b: torch._foreach_add([a], [b]),
}


@pytest.mark.parametrize("name", MIXED)
@pytest.mark.parametrize("places", [("{}", "cpu"), ("cpu", "{}"), ("{}:0", "{}:1")])
def test_mixing_devices_raises(device, name, places):
    a, b = (torch.ones(2, 2, device=place.format(device)) for place in places)
    # As on a GPU, a convolution compares the types first.
    compares_types = name == "conv" and a.is_cuda and b.is_cpu
    with pytest.raises(RuntimeError, match="and weight type" if compares_types else SAME_DEVICE):
        MIXED[name](a, b)


WITH_CPU_SCALAR = {
    "add": lambda x, s: x + s,
    "first": lambda x, s: s / x,
    "mul_": lambda x, s: x.mul_(s),
    "compare": lambda x, s: x > s,
    "maximum": torch.maximum,
    "where": lambda x, s: torch.where(x > 1, x, s),
    "fill_": lambda x, s: x.fill_(s),
    "masked_fill": lambda x, s: x.masked_fill(x > 1, s),
    "index_put": lambda x, s: x.index_put((torch.tensor([0]),), s),
    "lerp": lambda x, s: x.lerp(x * 2, s),
}


@pytest.mark.parametrize("name", WITH_CPU_SCALAR)
def test_cpu_scalars_are_taken(device, name):
    op, scalar = WITH_CPU_SCALAR[name], torch.tensor(2.0)
    result = op(torch.arange(1.0, 4, device=device), scalar)
    assert result.device.type == device
    assert_close(result.cpu(), op(torch.arange(1.0, 4), scalar))


@pytest.mark.parametrize("op", [torch.clamp, torch.logaddexp, lambda x, s: torch.stack([x[0], s])])
def test_other_ops_refuse_cpu_scalars(device, op):
    with pytest.raises(RuntimeError, match=SAME_DEVICE):
        op(torch.ones(3, device=device), torch.tensor(2.0))


def test_a_device_scalar_does_not_pass_for_a_cpu_one(device):
    scalar = torch.tensor(2.0, device=device)
    with pytest.raises(RuntimeError, match=SAME_DEVICE):
        torch.ones(3) * scalar
    total = torch.tensor(1.0)
    with pytest.raises(RuntimeError, match=SAME_DEVICE):
        total += scalar
    assert total.item() == 1


def test_indices_may_be_on_the_cpu(device):
    x = torch.arange(4.0, device=device)
    x[torch.tensor([True, False, False, False])] = 9
    assert x[torch.tensor([0, 3])].tolist() == [9, 3]


@pytest.mark.parametrize("place", ["cpu", "{}:1"])
def test_indices_may_not_be_on_another_device(device, place):
    x = torch.ones(4, device=place.format(device))
    with pytest.raises(RuntimeError, match="indices should be either on cpu or on the same device"):
        x[torch.tensor([0, 1], device=device)]


def test_a_generator_must_be_of_the_tensors_kind(device):
    with pytest.raises(RuntimeError, match=f"Expected a '{device}' device type for generator"):
        torch.rand(2, device=device, generator=torch.Generator())
    with pytest.raises(RuntimeError, match="Expected a 'cpu' device type for generator"):
        torch.rand(2, generator=torch.Generator(device))


def test_numpy_needs_a_move_first(device):
    with pytest.raises(TypeError, match=r"Use Tensor\.cpu\(\)"):
        torch.ones(2, device=device).numpy()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x, cpu: torch.mm(x, x, out=cpu), "got self is on .*, different from .* on cpu"),
        (lambda x, cpu: torch.exp(x, out=cpu), "found at least two devices"),
        (lambda x, cpu: x.addcdiv(x, cpu), "found at least two devices"),
        (lambda x, cpu: torch.addcmul(cpu[0, 0], x, x), "CPU Scalar support for self"),
    ],
)
def test_each_kind_of_op_has_cudas_words(device, call, words):
    with pytest.raises(RuntimeError, match=words):
        call(torch.ones(2, 2, device=device), torch.ones(2, 2))


def test_foreach_add_takes_a_cpu_scalar_only_where_it_loops(device):
    x, scalar = torch.ones(2, device=device), torch.tensor(2.0)
    with refused_on_a_gpu("scalar tensor expected to be on"):
        assert torch._foreach_add([x], scalar, alpha=1.0)[0].tolist() == [3, 3]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert torch._foreach_add([x.half()], scalar, alpha=1.0)[0].tolist() == [3, 3]

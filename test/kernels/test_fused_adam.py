"""Our fused Adam, against ATen's in float64."""

import itertools
import random

import pytest
import torch
from bridge.experiment import recorded
from support import thread_count
from torch.testing import assert_close

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
SHAPES = [(), (1, 7), (5, 3, 2), (33,), (300, 301)]
RULE = {"lr": 0.125, "beta1": 0.875, "beta2": 0.96875, "eps": 2**-10}  # Exact in fp32.


def make_lists(dtype, device, amsgrad=False):
    """Weights, gradients, the three states and the steps."""
    generator = torch.Generator().manual_seed(0)

    def make(draw):
        tensors = [draw(shape, generator=generator).to(dtype) for shape in SHAPES]
        return [tensor.to(device).transpose(0, -1) for tensor in tensors]

    lists = [*(make(torch.randn) for _ in range(3)), make(torch.rand), make(torch.rand)]
    steps = [torch.tensor(number, device=device) for number in (1.0, 2.0, 3.0, 70.0, 5000.0)]
    return [*lists[:4], lists[4] if amsgrad else [], steps]


def step(op, lists, **options):
    device = lists[0][0].device
    for name in ("grad_scale", "found_inf"):
        if options.get(name) is not None:
            options[name] = torch.tensor(options[name], device=device)
    op(*lists, **RULE, **{"weight_decay": 0, "maximize": False, **options}, amsgrad=bool(lists[4]))
    return lists[:5]


def random_options():
    rng = random.Random(0)
    ops = (torch._fused_adam_, torch._fused_adamw_)
    for op, amsgrad, decay in itertools.product(ops, (False, True), (0, 0.25)):
        scale, maximize = rng.choice([None, 3.0]), rng.random() < 0.5
        yield op, amsgrad, {"weight_decay": decay, "grad_scale": scale, "maximize": maximize}


@pytest.mark.parametrize("dtype", FLOATS)
def test_each_result_is_float64s_rounded_once(device, isa, dtype):
    for op, amsgrad, options in random_options():
        *narrow, steps = make_lists(dtype, "cpu", amsgrad)
        expected = step(op, [*([t.double() for t in each] for each in narrow), steps], **options)
        results = step(op, make_lists(dtype, device, amsgrad), **options)
        wide = [[tensor.cpu().double() for tensor in each] for each in results]
        assert_close(wide, expected, rtol=torch.finfo(dtype).eps / 2 + 2e-6, atol=2e-6)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_launch_on_one_thread_gives_the_same_bits(device, isa, dtype):
    for op, amsgrad, options in random_options():
        lists = make_lists(dtype, device, amsgrad)
        with recorded() as launches, thread_count(1):
            launched = step(op, lists, **options)
        assert launches[-1].op.startswith("aten::_fused_adam")
        with thread_count(3):
            direct = step(op, make_lists(dtype, device, amsgrad), **options)
        assert_close(direct, launched, rtol=0, atol=0)


def test_an_overflow_leaves_all_as_it_was(device):
    results = step(
        torch._fused_adam_, make_lists(torch.float32, device), grad_scale=2.0, found_inf=1.0
    )
    assert_close(results, make_lists(torch.float32, device)[:5], rtol=0, atol=0)


def test_a_weight_that_is_listed_twice_takes_two_steps(device):
    once, twice = make_lists(torch.float32, device), make_lists(torch.float32, device)
    for _ in range(2):
        step(torch._fused_adam_, once)
    with thread_count(3):
        step(torch._fused_adam_, [each * 2 for each in twice])
    assert_close(twice, once, rtol=0, atol=0)


def test_a_bad_last_tensor_moves_no_weight(device):
    lists = make_lists(torch.float32, device)
    lists[3][-1] = lists[3][-1].to(f"{device}:1")
    with pytest.raises(RuntimeError, match="same device"):
        step(torch._fused_adam_, lists)
    assert_close(lists[0], make_lists(torch.float32, device)[0], rtol=0, atol=0)

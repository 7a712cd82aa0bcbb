"""The short ways through a small step: the optimizers' arithmetic on lists, casts and sums."""

import itertools
import random
from functools import partial

import pytest
import torch
from bridge.experiment import intercepted, recorded
from support import thread_count
from torch.testing import assert_close

from torch_ampdev import ampdev

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
NUMBERS = [0.3, -2, 0.75, 1, 1e-3]
# Each op's name, how many lists it takes, and its other arguments.
CALLS = [
    *((name, 1, (0.3,), {}) for name in ("add", "sub", "mul", "div")),
    *((name, 2, (), {"alpha": -0.3}) for name in ("add", "sub")),
    *((name, 2, (), {}) for name in ("mul", "div")),
    *((name, 1, (NUMBERS,), {}) for name in ("mul", "div")),
    *((name, 3, (value,), {}) for name in ("addcmul", "addcdiv") for value in (1, 0.3, NUMBERS)),
    *(("lerp", 2, (weight,), {}) for weight in (0.1, 0.9)),
    ("sqrt", 1, (), {}),
]


def make_lists(count, dtype, device):
    generator = torch.Generator().manual_seed(0)
    shapes = [(), (1, 7), (5, 3, 2), (33,), (300, 301)]
    return [
        [
            (torch.rand(shape, generator=generator) + 0.5).to(dtype).to(device).transpose(0, -1)
            for shape in shapes
        ]
        for _ in range(count)
    ]


def assert_same_bits(ours, theirs):
    assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True, check_stride=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_lists_match_float64_and_a_launch_gives_the_same_bits(device, isa, dtype):
    for name, count, numbers, named in CALLS:
        op, in_place = (getattr(torch, f"_foreach_{name}{end}") for end in ("", "_"))
        lists = make_lists(count, dtype, device)
        expected = op(*([t.cpu().double() for t in each] for each in lists), *numbers, **named)
        with recorded() as launches, thread_count(1):
            launched = op(*lists, *numbers, **named)
        assert len(launches) == 1
        eps = torch.finfo(dtype).eps
        assert_close([t.cpu().double() for t in launched], list(expected), rtol=eps, atol=2 * eps)
        with thread_count(3):
            assert_same_bits(op(*lists, *numbers, **named), launched)
            in_place(*lists, *numbers, **named)
        assert_same_bits(lists[0], list(launched))
        assert [t._version for t in lists[0]] == [1] * 5


def test_tensors_that_share_memory_are_updated_in_order(device):
    rng = random.Random(0)
    for _ in range(10):
        starts = [[rng.randrange(4) * 70_000 for _ in range(4)] for _ in range(2)]
        results = []
        for place in ("cpu", device):
            whole = torch.arange(280_000.0, device=place)
            torch._foreach_add_(*([whole[s : s + 70_000] for s in each] for each in starts))
            results.append(whole.cpu())
        assert torch.equal(*results)


def test_unlike_tensors_take_the_loop_and_its_errors(device):
    x = torch.ones(2, 3, device=device)
    results = torch._foreach_add([x, x, x.long(), x[:0]], [x[0], x.half(), x, x[:0]])
    assert [t.sum().item() for t in results] == [12, 12, 12, 0]
    assert torch._foreach_mul([x], 1j)[0].is_complex()
    assert torch._foreach_mul([x], 1e300)[0].isinf().all()
    with pytest.raises(RuntimeError, match="single memory location"):
        torch._foreach_add_([x.view(6)[1:]], [x.view(6)[:-1]])
    with pytest.raises(RuntimeError, match="same number of"):
        torch._foreach_div_([x, x], [2.0])
    with pytest.raises(RuntimeError, match="same device"):
        torch._foreach_add_([x], [x.to(f"{device}:1")])
    x.untyped_storage().resize_(4)
    with pytest.raises(RuntimeError, match="freed or shrunk"):
        torch._foreach_mul_([x], 2)


def test_a_lazy_clone_keeps_its_values(device):
    x = torch.ones(4, device=device)
    lazy = x._lazy_clone()
    torch._foreach_add_([x], [x])
    assert (x.tolist(), lazy.tolist()) == ([2] * 4, [1] * 4)


@pytest.mark.parametrize("narrow", FLOATS[1:])
def test_a_direct_cast_is_the_launched_one(device, narrow):
    bits = torch.randint(-(2**31), 2**31, (4, 1, 50, 60), dtype=torch.int32)
    wide = bits.view(torch.float32).to(f"{device}:1").permute(2, 1, 0, 3)
    for source, dtype in ((wide, narrow), (wide.to(narrow), torch.float32)):
        with recorded() as launches:
            launched = source.to(dtype)
        direct = source.to(dtype)
        assert [launch.op for launch in launches] == ["aten::copy_"]
        assert (direct.device, direct.stride()) == (launched.device, launched.stride())
        assert torch.equal(*(t.contiguous().view(torch.uint8) for t in (direct, launched)))


@pytest.mark.parametrize("shape", [(), (3, 1, 5), (301, 499)], ids=str)
def test_a_direct_sum_is_the_launched_one(device, isa, shape):
    for first, second in itertools.product(FLOATS, FLOATS):
        a, b = (torch.randn(shape).mul(3e4).to(f"{device}:1", dtype) for dtype in (first, second))
        with recorded():
            launched, launched_in_place = a + b, a.clone().add_(b)
        assert_same_bits(a + b, launched)
        assert_same_bits(a.add_(b), launched_in_place)


@pytest.mark.parametrize("dtype", FLOATS[1:])
@pytest.mark.parametrize("shape", [(1, 8), (37, 45), (5000, 130)], ids=str)
def test_column_sums_are_float64s_rounded_once(device, isa, dtype, shape):
    x = torch.randint(-99, 99, shape).to(dtype)
    x[0, :3] = torch.tensor([torch.inf, torch.nan, -torch.inf])
    for keepdim in (False, True):
        expected = x.double().sum(0, keepdim).to(dtype)
        assert_same_bits(x.to(device).sum(0, keepdim).cpu(), expected)


def with_ledger(function):
    """Its result, and what it allocates in all and at its peak."""
    totals = []
    for index in range(2):
        ampdev.reset_peak_memory_stats(index)
        ampdev.reset_accumulated_memory_stats(index)
    before = [ampdev.memory_stats(index)["requested_bytes.all.current"] for index in range(2)]
    result = function()
    for index, held in enumerate(before):
        stats = ampdev.memory_stats(index)
        totals += [stats["allocation.all.allocated"], stats["requested_bytes.all.peak"] - held]
    return result, totals


def both_ways(function):
    """Directly, and as a launch. Both must allocate alike, once the workspaces are taken."""
    with recorded() as launches:
        function()
    assert launches
    with intercepted(lambda launch, proceed: proceed()):
        launched, expected = with_ledger(function)
    direct, totals = with_ledger(function)
    assert totals == expected
    return direct, launched


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_a_direct_product_is_the_launched_one(device, dtype):
    rng = random.Random(0)
    for _ in range(40):
        m, n, k = rng.choices([1, 2, 7, 33, 90], k=3)
        a, b, bias = (torch.randn(s).to(f"{device}:1", dtype) for s in ((m, k), (k, n), n))
        a, b = (x.T.contiguous().T if rng.random() < 0.5 else x for x in (a, b))
        assert_same_bits(*both_ways(partial(torch.mm, a, b)))
        assert_same_bits(*both_ways(partial(torch.addmm, bias, a, b)))


@pytest.mark.parametrize("shape", [(), (5,), (2, 1, 3)], ids=str)
def test_a_direct_lookup_is_the_launched_one(device, shape):
    table, indices = torch.randn(9, 6, device=device), torch.randint(9, shape, device=device)
    wider = torch.stack([indices, indices], -1)
    for given in (indices, wider[..., 0], wider.transpose(0, -1), wider[..., :0]):
        found, launched = both_ways(partial(torch.embedding, table, given))
        assert_same_bits(found, launched)
        assert torch.equal(found.cpu(), table.cpu()[given.cpu()])
    with pytest.raises(IndexError):
        torch.embedding(table, indices + 9)


def test_a_lookup_of_strided_indices_checks_them(device):
    indices = torch.tensor([[0, 1, 2], [3, 9, 4]], device=device)
    with pytest.raises(IndexError):
        torch.embedding(torch.ones(9, 6, device=device), indices[:, :2])


@pytest.mark.parametrize("dtype", FLOATS[1:])
@pytest.mark.parametrize("rows", [1, 37, 256])
def test_a_direct_column_sum_is_the_launched_one(device, dtype, rows):
    x = torch.randn(rows, 45).to(f"{device}:1", dtype)
    for keepdim in (False, True):
        assert_same_bits(*both_ways(partial(x.sum, 0, keepdim)))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(5,), (3, 40), (2, 700, 7, 9)], ids=str)
def test_a_direct_layer_norm_is_the_launched_one(device, dtype, shape):
    width = shape[len(shape) // 2 :]
    x, upstream, weight, bias = (
        torch.randn(sizes).to(f"{device}:1", dtype) for sizes in (shape, shape, width, width)
    )
    for parameters in itertools.product((weight, None), (bias, None)):
        results = both_ways(partial(torch.native_layer_norm, x, width, *parameters, 1e-5))
        assert_same_bits(*results)
        _, *statistics = results[0]
        backward = torch.ops.aten.native_layer_norm_backward
        for wanted in itertools.product((True, False), repeat=3):
            call = partial(backward, upstream, x, width, *statistics, *parameters, wanted)
            assert_same_bits(*both_ways(call))
    with pytest.raises(RuntimeError, match="same device"):
        torch.native_layer_norm(x, width, weight.to(device), bias, 1e-5)


def test_a_layer_norm_that_crosses_the_bridge_lets_go_of_its_parameters(device):
    x, weight, bias = (torch.ones(shape, device=device) for shape in ((8, 8), 8, 8))
    counts = weight._use_count(), bias._use_count()
    torch.native_layer_norm(x.T, [8], weight, bias, 1e-5)
    assert (weight._use_count(), bias._use_count()) == counts


def test_direct_unscaling_is_the_launched_one(device):
    def unscale():
        gradients = [torch.tensor([3, torch.inf], device=device, dtype=d) for d in FLOATS[:2]]
        found, factor = torch.tensor([0, 0.1], device=device)
        torch._amp_foreach_non_finite_check_and_unscale_(gradients, found, factor)
        return found, *gradients

    assert_same_bits(*both_ways(unscale))

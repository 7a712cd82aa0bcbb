"""Which of equal elements the sorting ops pick, in the dtypes and layouts that no recording has."""

import math

import pytest
import torch

DTYPES = [torch.bfloat16, torch.float32, torch.float64, torch.uint8, torch.int64]
every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def tied(dtype, *shape):
    """A few values, with the dtype's extremes among them."""
    if dtype.is_floating_point:
        values = [-math.inf, -1.5, 0, 2, math.inf, math.nan]
    else:
        values = [torch.iinfo(dtype).min, 1, 2, torch.iinfo(dtype).max]
    return torch.tensor(values, dtype=dtype)[torch.randint(len(values), shape)]


def assert_same(actual, expected):
    torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=0, equal_nan=True)


@every_dtype
@pytest.mark.parametrize("descending", [False, True])
def test_a_sort_of_more_than_32_is_stable(device, dtype, descending):
    for shape, dim in [((3, 33), 1), ((300, 2, 3), 0), ((2500,), -1)]:
        x = tied(dtype, *shape)
        expected = x.sort(dim=dim, descending=descending, stable=True)
        for actual, wanted in zip(x.to(device).sort(dim, descending), expected, strict=True):
            assert_same(actual, wanted)


@every_dtype
@pytest.mark.parametrize("length", [1, 2, 17, 32])
def test_a_short_sort_orders_ties_alike_in_every_dtype_and_layout(device, dtype, length):
    x = tied(dtype, length, 5)
    ranks = x.double().nan_to_num(1e30, 1e20, -1e20).unique(return_inverse=True)[1]
    values, indices = x.to(device).sort(0)
    assert_same(values, x.sort(0).values)
    assert_same(indices, ranks.t().contiguous().float().to(device).argsort().t().cpu())
    assert indices.sort(0).values.t().tolist() == [list(range(length))] * 5


@every_dtype
@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize(("length", "k"), [(9, 9), (40, 3), (900, 33), (100, 70)])
def test_topk_takes_the_better_ones_and_then_the_first_ties(device, dtype, largest, length, k):
    x = tied(dtype, length, 2)
    best, first = (part[:k] for part in x.sort(dim=0, descending=largest, stable=True))
    values, indices = x.to(device).topk(k, 0, largest)
    assert_same(values, best)
    assert_same(indices.sort(0).values, first.sort(0).values)
    if k > 32:
        assert_same(indices, first)
    is_tie = torch.isclose(best, best[-1], rtol=0, atol=0, equal_nan=True)
    unsorted = (first + length * is_tie).sort(0).values % length
    assert_same(x.to(device).topk(k, 0, largest, sorted=False).indices, unsorted)


def test_topk_selects_zero_before_minus_zero_and_sorts_them_as_equals(device):
    zeros = torch.tensor([-0.0, 0.0] * 20, device=device)
    assert zeros.topk(2, sorted=False).indices.tolist() == [1, 3]
    assert zeros.argsort().tolist() == list(range(40))


@every_dtype
def test_kthvalue_gives_the_first_of_the_ties(device, dtype):
    x = tied(dtype, 50, 4)
    for k in (1, 20, 50):
        values, indices = x.to(device).kthvalue(k, 0)
        assert_same(values, x.kthvalue(k, 0).values)
        is_tie = torch.isclose(x, values.cpu(), rtol=0, atol=0, equal_nan=True)
        assert_same(indices, is_tie.byte().argmax(0))


@pytest.mark.parametrize(("length", "position"), [(2048, 2047), (2049, 1)])
def test_mode_gives_the_last_position_in_one_block_and_else_the_first(device, length, position):
    x = torch.ones(length, 1, dtype=torch.int16, device=device)
    x[0] = 0
    assert [part.tolist() for part in x.mode(0, keepdim=True)] == [[[1]], [[position]]]


def test_out_tensors_may_be_strided_or_the_input(device):
    for length in (8, 80):
        x = tied(torch.int64, length, 3).to(device)
        expected, indices = x.sort(0), torch.empty(3, length, dtype=torch.int64, device=device).t()
        torch.sort(x, 0, out=(x, indices))
        assert torch.equal(x, expected.values)
        assert torch.equal(indices, expected.indices)

"""A bad argument is named in the error, and what only looks like one is taken."""

import pytest
import torch
import torch.nn.functional as F
from bad_arguments.programs import Values
from torch.testing import assert_close

aten = torch.ops.aten
ALL = [True] * 3

REFUSED = {
    "mean should contain 9 elements not 0": lambda t: aten.native_layer_norm_backward(
        t(9, 20), t(9, 20), [20], t.wide(0), t.wide(9, 1), t(20), t(20), ALL
    ),
    "expected a tensor for save_mean, but got None": lambda t: aten.native_batch_norm_backward(
        t(3, 6, 20), t(3, 6, 20), t(6), t.fixed(6), t.fixed(6), None, t.wide(6), True, 1e-5, ALL
    ),
    "grad_output to have the batch and channels of self": lambda t: aten.avg_pool3d_backward(
        t(0, 3, 2, 4, 4), t(2, 3, 4, 8, 8), [2] * 3, [], [0] * 3, False, True, None
    ),
    r"indices to be in the range \[0, 1\), but found 1": lambda t: aten.embedding_dense_backward(
        t(2, 20), t.of(0, 1), 1, -1, True
    ),
    r"indices to be in the range \[0, 2\), but found 2": lambda t: (
        aten.adaptive_max_pool2d_backward(t(2000, 1, 1), t(2000, 1, 2), t.below(3, 2000, 1, 1))
    ),
    "Target 7 is out of bounds": lambda t: aten.nll_loss_backward(
        t(2), t(2, 7), t.of(0, 7), None, 0, -100, t.fixed()
    ),
    r"grad_in to have shape \[5, 4\], but got \[5, 3\]": lambda t: aten.unfold_backward(
        t(5, 3), [18], 0, 4, 3
    ),
    "each segment must lie within the 5 values": lambda t: torch.segment_reduce(
        t(5), "sum", offsets=t.of(0, 2, 6)
    ),
    # ATen has its own words for these, on a GPU too.
    "expected sizes": lambda t: aten.adaptive_max_pool2d_backward(
        t(1, 2, 7, 7), t(1, 2, 7, 7), t.below(2, 1, 2, 3, 3)
    ),
    "width unexpected": lambda t: aten.reflection_pad1d_backward(t(2, 3, 8), t(2, 3, 6), [1, 2]),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("message", REFUSED)
def test_the_error_names_the_mistake(device, message, dtype):
    with pytest.raises((RuntimeError, IndexError), match=message):
        REFUSED[message](Values(device, dtype))


TAKEN = {
    "an ignored target": lambda t: F.nll_loss(t, t.new_tensor([-100, 2, 1]).long()),
    "any padding after CTC's labels": lambda t: F.ctc_loss(
        t.view(3, 1, 4).log_softmax(2), t.new_tensor([[1, 2, -100]]).long(), [3], [2]
    ),
    "an empty batch": lambda t: F.max_pool2d(F.pad(t.expand(0, 2, 3, 4), [1] * 4, "reflect"), 2),
    "a last offset": lambda t: F.embedding_bag(
        t.new_tensor([0, 2, 1]).long(),
        t,
        t.new_tensor([0, 1, 1, 3]).long(),
        mode="sum",
        per_sample_weights=t[:, 0],
        include_last_offset=True,
    ),
    "broadcast points": lambda t: torch.cdist(t.view(3, 1, 1, 4), t.view(1, 3, 1, 4) * 2, 3),
}


@pytest.mark.parametrize("case", TAKEN)
def test_a_good_call_at_the_edge_keeps_its_gradient(device, case):
    values = torch.randn(3, 4)
    inputs = [values.to(place, copy=True).requires_grad_() for place in (device, "cpu")]
    actual, expected = (torch.autograd.grad(TAKEN[case](x).sum(), x)[0] for x in inputs)
    assert_close(actual.cpu(), expected)


def test_the_distances_among_no_points_have_an_empty_gradient(device):
    points = torch.empty(0, 3, device=device, requires_grad=True)
    assert torch.autograd.grad(torch.pdist(points).sum(), points)[0].shape == (0, 3)


@pytest.mark.parametrize("format", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_window_wholly_in_the_padding_gives_no_gradient(device, format):
    x = torch.rand(3, 5, 1, 4, device=device).contiguous(memory_format=format).requires_grad_()
    pooled = F.max_pool2d(x, 2, 1, padding=(1, 0), dilation=(2, 1))
    assert pooled.isneginf().all()
    assert torch.autograd.grad(pooled, x, torch.ones_like(pooled))[0].count_nonzero() == 0

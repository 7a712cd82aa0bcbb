import itertools

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint


@pytest.mark.parametrize(
    ("batch_first", "bidirectional", "bias"), list(itertools.product([False, True], repeat=3))
)
def test_a_16_bit_lstm_follows_float64(device, batch_first, bidirectional, bias):
    # A dropout of 1 leaves nothing to chance, and shows where it is applied.
    dropout = float(bias and not batch_first)
    layer = nn.LSTM(4, 6, 2, bias, batch_first, dropout, bidirectional).half()
    x = torch.randn(5, 3, 4).half()
    state = torch.randn(2, 2 + 2 * bidirectional, 5 if batch_first else 3, 6).half()

    def run(*where):
        leaves = [tensor.to(*where).requires_grad_() for tensor in (x, state)]
        outputs = tree_leaves(layer.to(*where)(leaves[0], leaves[1].unbind()))
        loss = sum(output.square().sum() for output in outputs)
        return *outputs, *torch.autograd.grad(loss, [*leaves, *layer.parameters()])

    for ours, exact in zip(run(device), run("cpu", torch.float64), strict=True):
        assert (ours.dtype, ours.shape) == (torch.float16, exact.shape)
        assert (ours.cpu() - exact).abs().max() <= 6 * 2**-10 * exact.abs().max()


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.LSTM, {"proj_size": 3}),
        (nn.LSTM, {"bias": False}),
        (nn.GRU, {}),
        (nn.RNN, {"nonlinearity": "relu"}),
        (nn.RNN, {"bias": False}),
    ],
)
def test_every_kind_of_layer_matches_the_cpu(device, kind, options, is_packed):
    layer = kind(4, 6, 2, batch_first=True, bidirectional=True, dtype=torch.float64, **options)
    widths = [layer.proj_size or 6, 6] if kind is nn.LSTM else [6]
    given = [torch.randn(3, 5, 4), *(torch.randn(4, 3, width) for width in widths)]

    def run(where):
        x, *state = leaves = [t.to(where, torch.float64).requires_grad_() for t in given]
        if is_packed:
            x = pack_padded_sequence(x, [2, 5, 4], batch_first=True, enforce_sorted=False)
        outputs = tree_leaves(layer.to(where)(x, state if kind is nn.LSTM else state[0]))
        loss = sum(output.square().sum() for output in outputs)
        return *outputs, *torch.autograd.grad(loss, [*leaves, *layer.parameters()])

    assert_close(run(device), run("cpu"), check_device=False)


def test_an_lstm_works_under_checkpointing(device):
    layer, x = nn.LSTM(4, 6, device=device), torch.randn(5, 3, 4, device=device)
    parameters = list(layer.parameters())
    recomputed = checkpoint(layer, x, use_reentrant=False)[0]
    assert_close(*(torch.autograd.grad(y.sum(), parameters) for y in (layer(x)[0], recomputed)))


@pytest.mark.parametrize("is_forward_autocast", [False, True])
def test_autocast_leaves_the_backward_pass_alone(device, is_forward_autocast):
    layer, x = nn.LSTM(4, 6, device=device), torch.randn(5, 3, 4, device=device)
    with torch.autocast(device, enabled=is_forward_autocast):
        loss = layer(x)[0].float().sum()
    outside = torch.autograd.grad(loss, layer.weight_hh_l0, retain_graph=True)
    with torch.autocast(device, torch.bfloat16):
        assert_close(torch.autograd.grad(loss, layer.weight_hh_l0), outside, rtol=0, atol=0)


def test_each_bias_has_a_gradient_of_its_own(device):
    layer = nn.LSTM(4, 6, device=device)
    loss = layer(torch.randn(5, 3, 4, device=device))[0].sum()
    first, second = torch.autograd.grad(loss, [layer.bias_ih_l0, layer.bias_hh_l0])
    first.zero_()
    assert second.any()


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_weight_that_changes_before_backward_is_reported(device, kind):
    layer = kind(4, 6, device=device)
    loss = layer(torch.randn(5, 3, 4, device=device))[0].sum()
    with torch.no_grad():
        layer.weight_hh_l0.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()

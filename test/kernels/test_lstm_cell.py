import pytest
import torch
from torch.testing import assert_close

pytestmark = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
aten = torch.ops.aten


def assert_rounded_once(actual, exact, atol):
    assert_close(actual.cpu().double(), exact, rtol=0.51 * torch.finfo(actual.dtype).eps, atol=atol)


@pytest.mark.parametrize("width", [1, 16, 37])
def test_a_cell_and_its_gradients_are_rounded_once(device, isa, dtype, width):
    shapes = [(5, 4 * width)] * 2 + [(5, width)] + [(4 * width,)] * 2
    arguments = [torch.randn(shape).mul(2).to(dtype) for shape in shapes]
    from_input, from_hidden, cell, *biases = (t.double() for t in arguments)
    i, f, g, o = (from_input + from_hidden + sum(biases)).chunk(4, 1)
    gates = [i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()]
    next_cell = gates[1] * cell + gates[0] * gates[2]
    results = aten._thnn_fused_lstm_cell(*(t.to(device) for t in arguments))
    expected = [gates[3] * next_cell.tanh(), next_cell, torch.cat(gates, 1)]
    for actual, exact in zip(results, expected, strict=True):
        assert_rounded_once(actual, exact, atol=2e-6)

    upstream = torch.randn(2, 5, width).to(dtype)
    i, f, g, o = results[2].cpu().double().chunk(4, 1)
    squashed = results[1].cpu().double().tanh()
    of_cell = upstream[0] * o * (1 - squashed**2) + upstream[1]
    of_gates = [g * i * (1 - i), cell * f * (1 - f), i * (1 - g**2)]
    of_gates = [*(of_cell * part for part in of_gates), upstream[0] * squashed * o * (1 - o)]
    gradients = aten._thnn_fused_lstm_cell_backward_impl(
        *upstream.to(device), arguments[2].to(device), *results[1:], False
    )
    assert_rounded_once(gradients[0], torch.cat(of_gates, 1), atol=2e-6)
    assert_rounded_once(gradients[1], of_cell * f, atol=2e-6)


def test_the_activations_are_right_for_every_value(device, isa, dtype):
    values = torch.arange(-(2**15), 2**15).short().view(dtype)[None]
    gates = values.repeat(1, 4).to(device)
    zeros = torch.zeros_like(gates)
    activations = aten._thnn_fused_lstm_cell(gates, zeros, zeros[:, : 2**16])[2].cpu().double()
    exact = torch.cat([values.double().sigmoid(), values.double().tanh()], 1)
    info = torch.finfo(dtype)
    # Below e^-87 the sigmoid is 0, where bf16 has a few more values.
    atol = max(0.51 * info.eps * info.tiny, 2e-38)
    middle = activations[:, 2**16 : 3 * 2**16]
    assert_close(middle, exact, rtol=0.51 * info.eps, atol=atol, equal_nan=True)


def test_a_bias_of_the_wrong_size_is_refused(device, dtype):
    gates = torch.ones(2, 8, dtype=dtype, device=device)
    with pytest.raises(RuntimeError, match="Expected a bias of 8 values"):
        aten._thnn_fused_lstm_cell(gates, gates, gates[:, :2], gates[0], gates[0, :3])

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._pytree import tree_leaves

LAYERS = {
    "lstm": lambda: nn.LSTM(4, 6, 2),
    "lstm, bidirectional": lambda: nn.LSTM(4, 6, 2, bidirectional=True, bias=False),
    "lstm, projected": lambda: nn.LSTM(4, 6, 2, proj_size=3),
    "gru": lambda: nn.GRU(4, 6, 2),
    "gru, bidirectional": lambda: nn.GRU(4, 6, bidirectional=True, bias=False),
    "rnn": lambda: nn.RNN(4, 6, 2),
}


def outputs_and_gradients(module, x, packed):
    outputs = module(pack_padded_sequence(x, [5, 3, 2]) if packed else x)
    outputs = [t for t in tree_leaves(outputs) if t is not None and t.is_floating_point()]
    loss = sum(t.to(x.dtype).square().sum() for t in outputs)
    return outputs, torch.autograd.grad(loss, list(module.parameters()))


def assert_close_to_float64(module, x, device, dtype, packed=False):
    expected = outputs_and_gradients(copy.deepcopy(module).double(), x.double(), packed)
    with torch.autocast(device, dtype):
        outputs, gradients = outputs_and_gradients(module.to(device), x.to(device), packed)
    assert {t.dtype for t in outputs} == {dtype}
    assert {t.dtype for t in gradients} == {torch.float32}
    for got, wanted in zip([*outputs, *gradients], tree_leaves(expected), strict=True):
        assert (got.cpu() - wanted).abs().max() <= 6 * torch.finfo(dtype).eps * wanted.abs().max()


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("packed", [False, True], ids=["padded", "packed"])
@pytest.mark.parametrize("name", LAYERS)
def test_layers_run_in_fp16_under_autocast(device, name, packed):
    assert_close_to_float64(LAYERS[name](), torch.randn(5, 3, 4), device, torch.float16, packed)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_cells_run_in_the_dtype_of_autocast(device, cell, dtype):
    assert_close_to_float64(cell(4, 6), torch.randn(3, 4), device, dtype)


def test_layers_run_in_fp16_under_bf16_autocast_too(device):
    with torch.autocast(device, torch.bfloat16):
        out, _ = nn.GRU(4, 6, device=device)(torch.ones(5, 3, 4, device=device))
    assert out.dtype == torch.float16


def test_backward_in_evaluation_needs_cudnn_switched_off(device):
    layer, x = nn.LSTM(4, 6, device=device).eval(), torch.ones(5, 3, 4, device=device)
    with pytest.raises(RuntimeError, match="RNN backward can only be called in training mode"):
        layer(x)[0].sum().backward()
    with torch.backends.cudnn.flags(enabled=False):
        layer(x)[0].sum().backward()
    assert layer.weight_ih_l0.grad.any()


def test_batch_sizes_must_be_on_the_cpu(device):
    layer = nn.RNN(4, 6, device=device)
    data, hidden = torch.ones(3, 4, device=device), torch.ones(1, 2, 6, device=device)
    sizes = torch.tensor([2, 1], device=device)
    with pytest.raises(RuntimeError, match="batch_sizes tensor should be on CPU"):
        torch.rnn_tanh(data, sizes, hidden, layer.all_weights[0], True, 1, 0, True, False)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_second_derivative_needs_cudnn_switched_off(device, kind):
    layer = kind(4, 6, device=device)
    x = torch.ones(5, 3, 4, device=device, requires_grad=True)

    def penalty():
        return torch.autograd.grad(layer(x)[0].sum(), x, create_graph=True)[0].square().sum()

    first_order = penalty()
    with pytest.raises(RuntimeError, match="Double backwards is not supported for CuDNN RNNs"):
        torch.autograd.grad(first_order, layer.weight_hh_l0)
    with torch.backends.cudnn.flags(enabled=False):
        assert torch.autograd.grad(penalty(), layer.weight_hh_l0)[0].any()

"""The recorded `syncs` suite holds CUDA mode to a GPU's counts. These run under both identities."""

import warnings

import pytest
import torch
from torch import nn

from torch_ampdev import amp, fp8


@pytest.fixture
def count(gpu):
    def count(function):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            gpu.set_sync_debug_mode("warn")
            function()
            gpu.set_sync_debug_mode("default")
        return sum("called a synchronizing" in str(warning.message) for warning in caught)

    return count


def test_an_error_comes_before_the_op(gpu, device):
    x = torch.zeros(2, device=device)
    gpu.set_sync_debug_mode("error")
    assert gpu.get_sync_debug_mode() == 2
    with pytest.raises(RuntimeError, match="called a synchronizing CUDA operation"):
        x.copy_(torch.ones(2))
    assert torch.ones(2).sum().item() == 2
    gpu.set_sync_debug_mode(0)
    assert x.tolist() == [0, 0]


@pytest.mark.parametrize("mode", ["loud", 3, -1, 1.0, None])
def test_an_unknown_mode_is_refused(gpu, mode):
    with pytest.raises(RuntimeError, match="invalid value of debug_mode"):
        gpu.set_sync_debug_mode(mode)


def test_backward_and_streams_are_counted(count, gpu, device):
    x = torch.ones(4, device=device, requires_grad=True)
    assert count(x[x > 0].sum().backward) == 1
    assert (count(gpu.current_stream().synchronize), count(gpu.synchronize)) == (1, 0)


def test_what_only_our_kernels_read_on_the_host_is_not_counted(count, device):
    rnn, x = nn.LSTM(4, 4, num_layers=2, dropout=0.5).to(device), torch.ones(3, 4, device=device)
    rnn(x)
    assert count(lambda: rnn(x)[0].sum().backward()) == 0


@pytest.mark.parametrize("gradient", [1.0, torch.inf])
@pytest.mark.parametrize("dynamic", [True, False])
@pytest.mark.parametrize("fused", [True, False])
def test_the_scaler_syncs_once_in_a_step(count, device, gradient, dynamic, fused):
    scaler = amp.GradScaler(init_scale=4, dynamic=dynamic)
    weights = [nn.Parameter(torch.ones(2, device=f"{device}:{index}")) for index in (0, 1, 0)]
    optimizers = [torch.optim.SGD(some, lr=1, fused=fused) for some in (weights[:2], weights[2:])]
    scaler.scale(torch.ones((), device=device))
    for weight, value in zip(weights, (1.0, gradient, 1.0), strict=True):
        weight.grad = torch.full_like(weight, 4 * value)
    assert [count(lambda o=optimizer: scaler.step(o)) for optimizer in optimizers] == [1, 1]
    assert count(scaler.update) == 0
    is_skipped = gradient == torch.inf
    assert [weight[0].item() for weight in weights] == [is_skipped] * 3
    assert scaler.get_scale() == (2 if is_skipped and dynamic else 4)


@pytest.mark.parametrize("level", ["O1", "O2"])
@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
@pytest.mark.parametrize("is_scaled", [False, True])
def test_the_fp8_optimizers_add_no_sync(count, device, level, kind, is_scaled):
    model = nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16)).to(device)
    model, optimizer = fp8.initialize(model, kind(model.parameters()), level)
    scaler = amp.GradScaler(init_scale=4, enabled=is_scaled)
    for _ in range(2):
        before = model[1].weight.detach().clone()
        scaler.scale(model(torch.randn(16, 16, device=device)).square().mean()).backward()
        assert (count(lambda: scaler.step(optimizer)), count(scaler.update)) == (is_scaled, 0)
        assert not torch.equal(model[1].weight, before)
        optimizer.zero_grad()

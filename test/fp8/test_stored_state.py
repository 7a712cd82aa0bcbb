"""A load is right, or it is refused and changes nothing."""

import copy
import io
import math
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from torch_ampdev import fp8

FIXTURES = Path(__file__).parent / "fixtures"


def plain(device, seed=0):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3)).to(device)
    return model, torch.optim.AdamW(model.parameters(), lr=0.01)


def train(model, optimizer, steps=2):
    x = torch.arange(24.0, device=model[0].weight.device).view(4, 6).sin()
    for _ in range(steps):
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return model, optimizer


def trained(device, seed=0, level="O2"):
    return train(*fp8.initialize(*plain(device, seed), level))


def moments(optimizer):
    names = ("exp_avg", "exp_avg_sq")
    return [state[name].float() for state in optimizer.state.values() for name in names]


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_loading_before_initialize_resumes_as_loading_after_it_does(device, level):
    model, optimizer = trained(device, level=level)
    other, stock = plain(device, seed=1)
    other.load_state_dict(model.state_dict(), strict=False)
    stock.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    other, resumed = fp8.initialize(other, stock, level)
    assert_close(moments(resumed), moments(optimizer), rtol=0, atol=0)
    train(model, optimizer), train(other, resumed)
    assert [p.tolist() for p in other.parameters()] == [p.tolist() for p in model.parameters()]


def test_torchs_adam_goes_on_from_the_true_moments(device):
    _, optimizer = trained(device)
    model, stock = plain(device)
    stock.load_state_dict(optimizer.state_dict())
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    stock.step(), stock.step()
    decayed = [m * beta**2 for m, beta in zip(moments(optimizer), [0.9, 0.999] * 4, strict=True)]
    assert_close(moments(stock), decayed, rtol=1e-6, atol=0)
    assert_close(moments(fp8.initialize(model, stock, "O1")[1]), decayed, rtol=1e-6, atol=0)


def with_value(index, value):
    return lambda state: state.index_fill(0, torch.tensor(index), value)


LAYER_FAULTS = {
    "cut": lambda state: state[:5],
    "only a version": lambda state: state[:1],
    "empty": lambda state: state[:0],
    "long": lambda state: state.repeat(2),
    "matrix": lambda state: state.view(3, 11),
    "list": lambda state: state.tolist(),
    "none": lambda state: None,
    "nan": with_value(3, math.nan),
    "inf": with_value(20, math.inf),
    "negative": with_value(3, -1),
    "no version": with_value(0, math.nan),
}


@pytest.mark.parametrize("spoil", LAYER_FAULTS.values(), ids=LAYER_FAULTS)
def test_the_last_layers_damaged_history_is_refused_before_the_first_loads(device, spoil):
    model, saved = trained(device)[0], trained(device, seed=1)[0].state_dict()
    before = copy.deepcopy(model.state_dict())
    saved["2.fp8_state"] = spoil(saved["2.fp8_state"])
    with pytest.raises(ValueError, match=r"'2\.fp8_state' is damaged"):
        model.load_state_dict(saved)
    with pytest.raises(ValueError, match="'fp8_state' is damaged"):
        model[2].load_state_dict({key[2:]: saved[key] for key in saved if key[0] == "2"})
    assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_weight_of_the_wrong_shape_is_refused_before_any_loads(device):
    model = nn.ModuleDict({"net": copy.deepcopy(trained(device)[0])})
    before = copy.deepcopy(model.state_dict())
    saved = trained(device, seed=1)[0].state_dict(prefix="net.")
    with pytest.raises(RuntimeError, match=r"size mismatch for net\.2\.weight"):
        model.load_state_dict(saved | {"net.2.weight": torch.ones(3, 7)})
    assert_close(model.state_dict(), before, rtol=0, atol=0)


OPTIMIZER_FAULTS = {
    'no "state"': lambda saved, last: saved.pop("state"),
    'no "param_groups"': lambda saved, last: saved.update(param_groups=None),
    'no "params"': lambda saved, last: saved["param_groups"][0].pop("params"),
    "groups have": lambda saved, last: saved["param_groups"].append({"params": []}),
    "no group has": lambda saved, last: saved["state"].update({9: last}),
    "betas": lambda saved, last: saved["param_groups"][0].update(betas=(0.9,)),
    "state is a NoneType": lambda saved, last: saved["state"].update({3: None}),
    "no step": lambda saved, last: last.pop("step"),
    "step is -1": lambda saved, last: last.update(step=-1),
    "step is nan": lambda saved, last: last.update(step=math.nan),
    "no exp_avg_sq\\.": lambda saved, last: last.pop("exp_avg_sq"),
    "no exp_avg_sq_scale_inv": lambda saved, last: last.pop("exp_avg_sq_scale_inv"),
    "scale_inv is 0": lambda saved, last: last.update(exp_avg_scale_inv=0.0),
    "scale_inv is nan": lambda saved, last: last.update(exp_avg_scale_inv=math.nan),
    "scale_inv is a str": lambda saved, last: last.update(exp_avg_scale_inv="1"),
    "exp_avg is a list": lambda saved, last: last.update(exp_avg=[0.0] * 3),
    "uint8": lambda saved, last: last.update(exp_avg=last["exp_avg"].view(torch.uint8)),
    "has shape": lambda saved, last: last.update(exp_avg=last["exp_avg"][:2]),
}


@pytest.mark.parametrize("message", OPTIMIZER_FAULTS)
def test_a_damaged_optimizer_state_is_named_and_changes_nothing(device, message):
    optimizer, saved = trained(device)[1], trained(device, seed=1)[1].state_dict()
    before = moments(optimizer)
    saved["param_groups"][0]["lr"] = 5.0
    OPTIMIZER_FAULTS[message](saved, saved["state"][3])
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(saved)
    assert optimizer.param_groups[0]["lr"] == 0.01
    assert_close(moments(optimizer), before, rtol=0, atol=0)


def test_the_state_of_a_run_that_diverged_still_opens(device):
    weight = nn.Parameter(torch.ones(2, device=device))
    weight.grad = torch.tensor([math.inf, 1], device=device)
    optimizer = fp8.LBAdamW([weight])
    optimizer.step()
    optimizer.load_state_dict(optimizer.state_dict())
    assert optimizer.state[weight]["exp_avg"].has_inf_or_nan()


def test_a_layer_that_was_pickled_whole_opens():
    """Saved after two steps, on inputs of 64 and then of 2."""
    layer = torch.load(FIXTURES / "layer_v1.pt", weights_only=False)
    assert layer.scaling_metas["input"].amax.tolist() == [0, 2, 64] + [0] * 13
    F.linear(torch.ones(2), layer.weight).sum().backward()
    assert layer.scaling_metas["input"].scale == 4
    assert layer.weight.grad.tolist() == [[1, 1]] * 2


def test_a_layers_weight_loads_without_trust(device):
    weight = fp8.FP8Linear(2, 2).weight
    torch.save(weight, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert isinstance(loaded, fp8.ScalingParameter)
    assert loaded.tolist() == weight.tolist()

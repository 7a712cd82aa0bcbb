"""The device's scaler, beside torch's own on the same device."""

import copy
import functools
import io
import math
import pickle
from pathlib import Path

import pytest
import torch
from torch import optim

from torch_ampdev import amp

FIXTURES = Path(__file__).parent / "fixtures"

OPTIMIZERS = {
    f"{name} {kind}": functools.partial(make, lr=0.125, **{kind: True} if kind != "loop" else {})
    for name, make in {
        "SGD": functools.partial(optim.SGD, momentum=0.9),
        "dampened SGD": functools.partial(optim.SGD, momentum=0.9, dampening=0.5),
        "Adam": optim.Adam,
        "AdamW": optim.AdamW,
    }.items()
    for kind in ("loop", "foreach", "fused")
}


@pytest.fixture
def scalers(device):
    return {"ours": amp.GradScaler, "torch's": functools.partial(torch.amp.GradScaler, device)}


@pytest.fixture(params=["ours", "torch's"])
def make_scaler(request, scalers):
    return scalers[request.param]


def ones(device, **options):
    return torch.ones(3, device=device, requires_grad=True, **options)


def iterate(scaler, optimizer, slope=1.0):
    optimizer.zero_grad()
    for weight in optimizer.param_groups[0]["params"]:
        scaler.scale((weight.square() * slope).sum()).backward()
    scaler.step(optimizer)
    scaler.update()


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("skipped", [0, 2])
def test_a_skipped_step_leaves_no_trace(device, make_scaler, name, skipped):
    weight, control = ones(device), ones("cpu")
    optimizer = OPTIMIZERS[name]([weight])
    plain = OPTIMIZERS[name.rsplit(" ", 1)[0] + " loop"]([control])
    scaler = make_scaler(init_scale=64)
    for step in range(4):
        iterate(scaler, optimizer, math.inf if step == skipped else 1.0)
        if step != skipped:
            control.grad = 2 * control.detach()
            plain.step()
        torch.testing.assert_close(weight.cpu(), control)
        if plain.state:
            torch.testing.assert_close(
                optimizer.state[weight], plain.state[control], check_device=False
            )
    assert scaler.get_scale() == 32


@pytest.mark.parametrize("name", ["SGD fused", "Adam fused", "Adam loop"])
def test_our_skipped_first_step_makes_no_optimizer_state(device, name):
    optimizer = OPTIMIZERS[name]([ones(device)])
    iterate(amp.GradScaler(), optimizer, math.nan)
    assert not optimizer.state


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    ("which", "broken", "moved"),
    [
        ("ours", 0, [False, False]),
        ("ours", 1, [True, False]),
        ("torch's", 0, [False, True]),
        ("torch's", 1, [True, False]),
    ],
)
def test_only_ours_shares_an_overflow_with_later_optimizers(
    device, scalers, which, broken, moved, fused
):
    scaler = scalers[which](init_scale=8)
    weights = [ones(f"{device}:0"), ones(f"{device}:1")]
    optimizers = [optim.SGD([weight], lr=1, fused=fused) for weight in weights]
    for weight in weights:
        scaler.scale(weight.sum()).backward()
    weights[broken].grad[1] = math.inf
    for optimizer in optimizers:
        scaler.step(optimizer)
    scaler.update()
    assert [weight.tolist() for weight in weights] == [[0 if m else 1] * 3 for m in moved]
    assert scaler.get_scale() == 4

    iterate(scaler, optimizers[broken])
    assert weights[broken].tolist() == [-1] * 3


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(("which", "is_skipped"), [("ours", True), ("torch's", False)])
def test_only_ours_checks_again_at_step(device, scalers, which, is_skipped, fused):
    scaler, weight = scalers[which](init_scale=8), ones(device)
    optimizer = optim.SGD([weight], lr=1, fused=fused)
    scaler.scale(weight.sum()).backward()
    scaler.unscale_(optimizer)
    weight.grad[0] = math.inf
    scaler.step(optimizer)
    scaler.update()
    assert (weight[0].item(), scaler.get_scale()) == ((1, 4) if is_skipped else (-math.inf, 8))


@pytest.mark.parametrize("fused", [False, True])
def test_clipping_by_value_does_not_hide_an_overflow(device, make_scaler, fused):
    scaler, weight = make_scaler(init_scale=8), ones(device)
    optimizer = optim.Adam([weight], fused=fused)
    scaler.scale(weight.sum() * math.inf).backward()
    scaler.unscale_(optimizer)
    torch.nn.utils.clip_grad_value_([weight], 1)
    scaler.step(optimizer)
    scaler.update()
    assert (weight.tolist(), scaler.get_scale()) == ([1] * 3, 4)


def test_overflows_on_two_devices_skip_one_fused_optimizer(device):
    weights = [ones(f"{device}:0"), ones(f"{device}:1")]
    iterate(amp.GradScaler(), optim.Adam(weights, fused=True), math.inf)
    assert [weight.tolist() for weight in weights] == [[1] * 3] * 2


def test_step_passes_arguments_and_the_result_through(device):
    class Echo(optim.SGD):
        def step(self, first, *, second):
            return first + second

    scaler, weight = amp.GradScaler(), ones(device)
    scaler.scale(weight.sum()).backward()
    assert scaler.step(Echo([weight]), 1, second=2) == 3


def test_a_fixed_scale_changes_only_when_asked_and_still_skips(device):
    scaler, weight = amp.GradScaler(8, growth_interval=1, dynamic=False), ones(device)
    optimizer = optim.SGD([weight], lr=0.25)
    for slope in (1.0, math.inf, 1.0):
        iterate(scaler, optimizer, slope)
        assert scaler.get_scale() == 8
    assert weight.tolist() == [0.25] * 3
    scaler.update(2.0)
    assert scaler.get_scale() == 2


@pytest.mark.parametrize("was_dynamic", [False, True])
@pytest.mark.parametrize("saved", [{"dynamic": False}, {"dynamic": True}, {}], ids=str)
def test_a_state_may_say_whether_the_scale_moves(device, was_dynamic, saved):
    first, second = amp.GradScaler(dynamic=was_dynamic), amp.GradScaler()
    first.load_state_dict(torch.amp.GradScaler(device, 8).state_dict() | saved)
    second.load_state_dict(first.state_dict())
    for scaler in (first, second):
        iterate(scaler, optim.SGD([ones(device)], lr=1), math.inf)
        assert scaler.get_scale() == (4 if saved.get("dynamic", was_dynamic) else 8)


def test_a_graph_of_fused_steps_skips_both_for_one_overflow(device):
    scaler, weights = amp.GradScaler(8), [ones(device), ones(device)]
    optimizers = [optim.Adam([w], lr=0.25, fused=True, capturable=True) for w in weights]

    def set_gradients(*values):
        for weight, value in zip(weights, values, strict=True):
            weight.grad.fill_(value)

    def step():
        for optimizer in optimizers:
            scaler.step(optimizer)
        scaler.update()

    scaler.scale(sum(weights).sum()).backward()
    step()
    with torch.ampdev.graph(graph := torch.ampdev.CUDAGraph()):
        step()
    for first, scale, expected in ((math.inf, 4, 0.75), (4.0, 4, 0.5)):
        set_gradients(first, 4.0)
        graph.replay()
        assert scaler.get_scale() == scale
        assert torch.cat(weights).tolist() == pytest.approx([expected] * 6, abs=1e-5)


def test_a_disabled_scaler_only_steps(device):
    scaler, weight = amp.GradScaler(enabled=False, dynamic=False), ones(device)
    assert scaler.scale(weight) is weight
    iterate(scaler, optim.SGD([weight], lr=1))
    assert (weight.tolist(), scaler.get_scale(), scaler.state_dict()) == ([-1] * 3, 1, {})


def run_with_a_break(device, first, second, fused):
    """Trains for 12 steps. If there is a second scaler, all is saved and rebuilt after 7."""

    def build(make_scaler):
        model = torch.nn.Linear(4, 4).to(device)
        return model, optim.Adam(model.parameters(), fused=fused), make_scaler()

    torch.manual_seed(0)
    batches, scales = torch.randn(12, 8, 4).to(device), []
    parts = build(lambda: first(init_scale=100.1, growth_factor=1.7, growth_interval=3))
    for step, batch in enumerate(batches):
        if second and step == 7:
            assert parts[2].state_dict()["_growth_tracker"] > 0
            file = io.BytesIO()
            torch.save([part.state_dict() for part in parts], file)
            parts = build(second)
            for part, state in zip(parts, torch.load(io.BytesIO(file.getvalue())), strict=True):
                part.load_state_dict(state)
        model, optimizer, scaler = parts
        optimizer.zero_grad()
        with amp.autocast():
            loss = model(batch).float().square().mean() * (1e6 if step in (2, 9) else 1)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    return scales, model.weight.tolist()


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("order", [("ours", "ours"), ("ours", "torch's"), ("torch's", "ours")])
def test_a_resumed_run_is_bit_identical(device, scalers, order, fused):
    first, second = (scalers[name] for name in order)
    unbroken = run_with_a_break(device, first, None, fused)
    assert run_with_a_break(device, first, second, fused) == unbroken


STORED_STATE = {
    "scale": 192.0,
    "growth_factor": 3.0,
    "backoff_factor": 0.25,
    "growth_interval": 3,
    "_growth_tracker": 2,
}


def test_a_stored_state_dict_loads(device, make_scaler):
    scaler = make_scaler()
    scaler.load_state_dict(torch.load(FIXTURES / "grad_scaler_state_v1.pt"))
    assert scaler.state_dict() == STORED_STATE
    iterate(scaler, optim.SGD([ones(device)]))
    assert scaler.get_scale() == 576


def test_a_stored_pickle_of_the_scaler_loads(device):
    scaler = pickle.loads((FIXTURES / "grad_scaler_v1.pickle").read_bytes())
    assert scaler.state_dict() == STORED_STATE
    iterate(scaler, optim.SGD([ones(device)]))
    assert scaler.get_scale() == 576


def test_a_copy_keeps_a_fixed_scale(device):
    scaler = copy.deepcopy(amp.GradScaler(8, growth_interval=1, dynamic=False))
    iterate(scaler, optim.SGD([ones(device)]))
    assert scaler.get_scale() == 8


def step_fp16(scaler, optimizer):
    weight = ones(optimizer.param_groups[0]["params"][0].device, dtype=torch.float16)
    weight.grad = torch.ones_like(weight)
    scaler.step(optim.SGD([weight]))


def step_without_gradients(scaler, optimizer):
    scaler.step(optim.SGD([torch.ones(1)]))


def call(method, **options):
    return lambda scaler, optimizer: getattr(scaler, method)(optimizer, **options)


# What is done first, the misuse, and torch's error.
MISUSES = [
    ("unscale_", call("unscale_"), RuntimeError, r"unscale_\(\) has already been called"),
    ("step", call("step"), RuntimeError, r"step\(\) has already been called"),
    ("step", call("unscale_"), RuntimeError, r"is being called after step\(\)"),
    (None, call("step", closure=float), RuntimeError, "Closure use is not currently supported"),
    (None, step_fp16, ValueError, "Attempting to unscale FP16 gradients"),
    (None, step_without_gradients, AssertionError, "No inf checks were recorded for this"),
    (None, lambda s, _: s.update(), AssertionError, "No inf checks were recorded prior to"),
    (None, lambda s, _: s.load_state_dict({}), RuntimeError, "The source state dict is empty"),
    (None, lambda s, _: s.scale([1.0]), ValueError, "must be a Tensor or an iterable"),
]


@pytest.mark.parametrize(("first", "misuse", "error", "message"), MISUSES)
def test_misuse_raises_and_leaves_the_scaler_usable(
    device, make_scaler, first, misuse, error, message
):
    scaler, weight = make_scaler(init_scale=8, growth_interval=1), ones(device)
    optimizer = optim.SGD([weight], lr=0.5)
    scaler.scale(weight.sum()).backward()
    if first:
        getattr(scaler, first)(optimizer)
    with pytest.raises(error, match=message):
        misuse(scaler, optimizer)
    if first != "step":
        scaler.step(optimizer)
    scaler.update()
    assert (weight.tolist(), scaler.get_scale()) == ([0.5] * 3, 16)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"growth_factor": 1.0}, "must be > 1.0"), ({"backoff_factor": 1.0}, "must be < 1.0")],
)
def test_bad_factors_are_refused(options, message):
    with pytest.raises(AssertionError, match=message):
        amp.GradScaler(**options)


def test_step_before_scale_is_refused(device):
    with pytest.raises(AssertionError, match="Attempted step but _scale is None"):
        amp.GradScaler().step(optim.SGD([ones(device)]))


def test_a_fused_step_that_raises_can_be_tried_again(device):
    scaler, weight = amp.GradScaler(8), torch.ones(6, device=device)[::2].requires_grad_()
    optimizer = optim.SGD([weight], lr=1, fused=True)
    scaler.scale(weight.sum()).backward()
    with pytest.raises(RuntimeError, match="make each parameter contiguous"):
        scaler.step(optimizer)
    weight.data = weight.data.contiguous()
    scaler.step(optimizer)
    assert weight.tolist() == [0] * 3

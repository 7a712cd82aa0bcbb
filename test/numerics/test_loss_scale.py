import pytest
import torch
from ranks import on_ranks
from torch import nn

from torch_ampdev import amp, ampdev
from torch_ampdev.numerics import NonFiniteError, watch
from torch_ampdev.numerics.loss_scale import LossScale


class Root(nn.Module):
    def forward(self, x):
        return (x * 0).sqrt()


def train(model, scaler, steps, device, size=1.0):
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    skipped = 0
    for _ in range(steps):
        optimizer.zero_grad()
        with torch.autocast(torch.device(device).type):
            loss = model(torch.full((4, 4), size, device=device)).float().sum()
        before = next(model.parameters()).clone()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        skipped += torch.equal(before, next(model.parameters()))
    return skipped


@pytest.mark.parametrize("card", ["h100", "ascend910a"])
@pytest.mark.parametrize("make_scaler", [torch.amp.GradScaler, lambda _, s: amp.GradScaler(s)])
def test_overflows_that_a_scaler_recovers_from_are_routine(device, card, make_scaler):
    model = nn.Linear(4, 4).to(device)
    with ampdev.use_model(card), watch(model, raise_on_overflow=True) as seen:
        skipped = train(model, make_scaler(device, 2.0**30), 20, device)
    # Each weight's gradient is 4, so 2^13 is the highest scale that fits.
    assert seen.routine_overflows == skipped == 17
    assert seen.advice.loss_scales[1] == 2**13
    assert str(seen).startswith("No overflow.")


def test_a_scaler_that_has_not_recovered_yet_is_neither_routine_nor_an_alarm(device):
    model = nn.Linear(4, 4).to(device)
    with watch(model) as seen:
        train(model, torch.amp.GradScaler(device, 2.0**30), 3, device)
    assert (seen.first_overflow, seen.routine_overflows) == (None, 0)
    assert str(seen).startswith("The scaler has yet to recover from 3 skips")


@pytest.mark.parametrize("dynamic", [True, False])
def test_a_collapse_is_reported_with_its_cause(device, dynamic):
    model = nn.Sequential(nn.Linear(4, 4), Root()).to(device)
    with watch(model) as seen:
        train(model, amp.GradScaler(2.0**10, dynamic=dynamic), 14, device)
    found = seen.first_overflow
    assert (found.op, found.module, found.phase) == ("aten::div", "1", "backward")
    assert (found.step, found.loss_scale) == (0, 2**10)
    assert seen.scale_collapsed and seen.routine_overflows == 0
    assert seen.advice.loss_scales is None


class RootAtSteps(nn.Module):
    def __init__(self, steps):
        super().__init__()
        self.steps, self.step = steps, -1

    def forward(self, x):
        self.step += 1
        return Root()(x) if self.step in self.steps else x


@pytest.mark.parametrize("bad_steps", [range(7, 50), range(7, 50, 2)], ids=["all", "every other"])
def test_a_collapse_dates_from_its_faults_first_step_and_not_from_routine_ones(device, bad_steps):
    model = nn.Sequential(nn.Linear(4, 4), RootAtSteps(bad_steps)).to(device)
    with watch(model) as seen:
        train(model, torch.amp.GradScaler(device), 40, device)
    assert seen.scale_collapsed and seen.routine_overflows >= 3
    assert (seen.first_overflow.op, seen.first_overflow.step) == ("aten::div", 7)


def test_an_op_that_a_lower_scale_once_cured_dates_from_its_relapse(device):
    model = nn.Linear(4, 4).to(device)
    scaler = torch.amp.GradScaler(device, 2.0**15)
    with watch(model) as seen:
        assert train(model, scaler, 5, device) == 2
        train(model, scaler, 14, device, size=3e4)
    assert (seen.first_overflow.phase, seen.first_overflow.step) == ("backward", 5)
    assert "Every step from step 5 on was skipped" in str(seen)
    assert "even at a loss scale of 1" in str(seen)


def test_a_collapse_raises_if_asked(device):
    model = nn.Sequential(nn.Linear(4, 4), Root()).to(device)
    with pytest.raises(NonFiniteError, match="backward"), watch(model, raise_on_overflow=True):
        train(model, torch.amp.GradScaler(device), 20, device)


def test_a_collapse_from_bad_data_is_traced_to_it(device):
    model = nn.Linear(4, 4).to(device)
    with watch(model) as seen:
        train(model, torch.amp.GradScaler(device), 20, device, size=torch.nan)
    assert seen.first_overflow is None
    assert "torch.full" in seen.first_nan.code and seen.first_nan.step == 0


def test_a_forward_overflow_is_never_routine(device):
    model = nn.Linear(4, 4).to(device)
    with watch(model) as seen:
        train(model, torch.amp.GradScaler(device), 1, device, size=1e5)
    assert (seen.first_overflow.op, seen.first_overflow.phase) == ("aten::copy_", "forward")


def test_a_long_history_is_bounded_and_loses_no_skip():
    scaling = LossScale()
    for step in range(20_000):
        scaling.end_step(step, 2.0 ** (10 + step % 2), is_skipped=step % 2 == 1)
    assert len(scaling.history) <= 1024 and scaling.history[-1].step == 19_999
    assert sum(point.skipped for point in scaling.history) == 10_000
    assert not scaling.has_collapsed


@pytest.mark.slow
@on_ranks
def test_only_the_rank_that_overflowed_says_so(rank, device):
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(4, 4)).to(device))
    scaler = torch.amp.GradScaler(device.type)
    with watch(model) as seen:
        skipped = train(model, scaler, 5, device, size=1.0 + rank)
        assert seen.first_overflow is None and seen.routine_overflows == skipped == 4
        train(model, scaler, 1, device, size=1e5 if rank else 1.0)
    if rank:
        assert (seen.first_overflow.module, seen.first_overflow.step) == ("module.0", 5)
    else:
        assert seen.first_overflow is seen.first_nan is None

"""The numerics watcher follows DeepSpeed's loss scaler."""

import pytest
import torch
from ranks import on_ranks
from torch import nn

from torch_ampdev import deepspeed
from torch_ampdev.numerics import watch

pytestmark = pytest.mark.slow


class Root(nn.Module):
    def forward(self, x):
        return (x * 0).sqrt()


def start(*layers, stage=2, level=None, precision="fp16", power=20):
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_accumulation_steps": 2,
        "gradient_clipping": 1.0,
        "optimizer": {"type": "adam"},
        "zero_optimization": {"stage": stage},
        "fp16": {"enabled": precision == "fp16", "initial_scale_power": power},
        "bf16": {"enabled": precision == "bf16"},
        "msamp": {"enabled": level is not None, "opt_level": level},
    }
    return deepspeed.initialize(model=nn.Sequential(nn.Linear(4, 4), *layers), config=config)[0]


def train(engine, steps, loss_weight=1.0):
    for _ in range(2 * steps):
        x = torch.ones(4, 4, device=engine.device, dtype=engine.get_data_types()[0])
        engine.backward(engine(x).float().sum() * loss_weight)
        engine.step()


@pytest.mark.parametrize(("stage", "level"), [(1, None), (2, None), (3, None), (0, "O2")])
@on_ranks
def test_overflows_that_it_recovers_from_are_routine(stage, level):
    engine = start(stage=stage, level=level)
    with watch(engine.module, raise_on_overflow=True) as seen:
        train(engine, 12)
        assert "12 optimizer steps" in str(seen)
    assert seen.routine_overflows == engine.skipped_steps > 2
    assert str(seen).startswith("No overflow.")
    # Without the scale, a weight's gradient is the sum of four rows, over two micro-batches.
    assert seen.modules["0"].gradients.largest == pytest.approx(2, rel=0.1)


@on_ranks
def test_the_fp8_engines_scale_starts_a_scaled_step():
    engine = start(level="O2")
    with watch(engine.module, raise_on_overflow=True) as seen:
        for _ in range(24):
            engine.scale(
                engine(torch.ones(4, 4, device=engine.device).half()).float().sum()
            ).backward()
            engine.step()
    assert seen.routine_overflows == engine.skipped_steps > 2


@on_ranks
def test_a_step_that_is_skipped_without_zero_is_routine():
    engine = start(stage=0)
    with watch(engine.module, raise_on_overflow=True) as seen:
        train(engine, 1, loss_weight=1e6)
        train(engine, 1, loss_weight=1e-6)
    assert seen.routine_overflows == engine.skipped_steps == 1


@on_ranks
def test_without_zero_the_gradients_are_not_scaled():
    engine = start(stage=0)
    with watch(engine.module) as seen:
        train(engine, 2)
    assert seen.modules["0"].gradients.largest == pytest.approx(2, rel=0.1)


@on_ranks
def test_a_collapse_is_reported_from_its_first_step():
    engine = start(Root(), power=6)
    with pytest.raises(Exception, match="already at minimum"), watch(engine.module) as seen:
        train(engine, 12)
    found = seen.first_overflow
    assert (found.op, found.module, found.phase, found.step) == ("aten::div", "1", "backward", 0)
    assert seen.scale_collapsed and seen.routine_overflows == 0


@on_ranks
def test_in_bf16_no_overflow_is_routine():
    engine = start(Root(), precision="bf16")
    with watch(engine.module) as seen:
        train(engine, 2)
    assert (seen.first_overflow.module, seen.first_overflow.step) == ("1", 0)
    assert "2 optimizer steps" in str(seen)

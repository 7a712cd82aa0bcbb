"""Each setting on two ranks, against plain torch on the CPU in one process."""

import gc
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from deepspeed_training import (
    assert_follows_the_reference,
    batch,
    loss_of,
    mlp,
    start,
    train,
    weights_of,
)
from ranks import on_ranks
from torch import nn
from torch.testing import assert_close

from torch_ampdev import ampdev

pytestmark = pytest.mark.slow

FP8_SETTINGS = [
    ("O1", 0, "fp32"),
    ("O2", 0, "fp16"),
    ("O2", 1, "bf16"),
    ("O3", 1, "fp32"),
    ("O3", 2, "fp16"),
]
FIXTURE = Path(__file__).parent / "fixtures" / "zero_optimizer_v1.pt"


@pytest.mark.parametrize("stage", [0, 1, 2, 3])
@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 5e-3), ("bf16", 4e-2)]
)
@on_ranks
def test_stock_deepspeed_matches_one_process(rank, precision, tolerance, stage):
    assert_follows_the_reference(start(mlp(seed=rank), None, stage, precision), tolerance)


@pytest.mark.parametrize(("level", "stage", "precision"), FP8_SETTINGS)
@on_ranks
def test_fp8_matches_one_process(rank, level, stage, precision):
    engine = start(mlp(seed=rank), level, stage, precision)
    # Two steps of e4m3, whose values are up to a sixteenth off.
    assert_follows_the_reference(engine, 2 / 16)
    assert engine.module[0].weight.dtype == (torch.uint8 if level == "O3" else torch.float16)
    dist.broadcast(of_rank_0 := weights_of(engine).to(engine.device), 0)
    assert torch.equal(weights_of(engine), of_rank_0.cpu())


@pytest.mark.parametrize("stage", [0, 2])
@on_ranks
def test_the_gradient_norm_is_that_of_the_whole_batch(stage):
    engine, reference = start(mlp(), "O2", stage, "fp16"), mlp()
    train(engine, range(1))
    loss_of(reference, batch(0)).backward()
    norm = nn.utils.get_total_norm([parameter.grad for parameter in reference.parameters()])
    assert engine.get_global_grad_norm() == pytest.approx(norm.item(), rel=1 / 16)


@pytest.mark.parametrize(("level", "stage"), [("O2", 0), ("O3", 2)])
@on_ranks
def test_one_ranks_overflow_skips_the_step_on_both(rank, level, stage):
    engine = start(mlp(), level, stage, "fp16")
    before = weights_of(engine)
    train(engine, range(1), factor=1e9 if rank else 1)
    assert (engine.skipped_steps, engine.optimizer.cur_scale) == (1, 128)
    assert torch.equal(weights_of(engine), before)
    train(engine, range(1))
    assert engine.skipped_steps == 1
    assert 0 < (weights_of(engine) - before).abs().max() < 0.2


@pytest.mark.parametrize(
    ("level", "stage", "precision"),
    [(None, 1, "bf16"), (None, 2, "fp16"), (None, 3, "fp16"), *FP8_SETTINGS[:2], FP8_SETTINGS[-1]],
)
@on_ranks
def test_a_resumed_run_is_bit_identical(tmp_path, level, stage, precision):
    engine = start(mlp(), level, stage, precision)
    train(engine, range(1), factor=1e9 if precision == "fp16" else 1)
    train(engine, range(3))
    engine.save_checkpoint(tmp_path)
    train(engine, range(3, 6))
    resumed = start(mlp(seed=1), level, stage, precision)
    resumed.load_checkpoint(tmp_path)
    train(resumed, range(3, 6))
    assert torch.equal(weights_of(resumed), weights_of(engine))


@on_ranks
def test_format_version_1_opens(rank):
    """It holds each rank's optimizer state after two steps."""
    saved, fresh = (start(mlp(), "O3", 2, "fp16") for _ in range(2))
    saved.optimizer.load_state_dict(torch.load(FIXTURE))
    train(fresh, range(2))
    masters = [engine.optimizer.state_dict()["masters"] for engine in (saved, fresh)]
    assert_close(*masters, rtol=0, atol=0.01)
    assert {state["step"] for state in saved.optimizer.state.values()} == {2}


@pytest.mark.parametrize(
    ("level", "stage", "limit"), [("O2", 0, 6.5), ("O3", 1, 4.5), ("O3", 2, 4.5)]
)
@on_ranks
def test_the_bytes_for_each_weight(device, level, stage, limit):
    start(mlp(), level, stage, "fp16")  # DeepSpeed holds on to its latest model.
    gc.collect()
    before = ampdev.memory_allocated()
    engine = start(nn.Linear(512, 512, bias=False), level, stage, "fp16")
    x = torch.ones(512, device=device, dtype=torch.float16)
    for _ in range(2):
        engine.backward(engine(x).mean())
        engine.step()
    engine.backward(engine(x).mean())

    def bytes_a_weight():
        return (ampdev.memory_allocated() - before) / 512**2

    # gloo's thread can let go of a finished collective's buffer after the wait has returned.
    deadline = time.monotonic() + 5
    while bytes_a_weight() > limit + 0.05 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert limit - 1 < bytes_a_weight() <= limit + 0.05


@on_ranks(identities=["cuda"], spoils_ranks=True)
def test_zero_3_is_right_when_the_group_is_named_gloo(rank, tmp_path):
    from deepspeed.comm import comm
    from deepspeed.utils import groups

    dist.destroy_process_group()
    comm.cdb = groups._WORLD_GROUP = None
    dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=rank, world_size=2)
    assert_follows_the_reference(start(mlp(), None, 3, "fp32"), 1e-5)

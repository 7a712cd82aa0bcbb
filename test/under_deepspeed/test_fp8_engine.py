"""DeepSpeed's public calls on the FP8 engine, on two ranks."""

import copy
import io

import pytest
import torch
import torch.distributed as dist
from deepspeed_training import batch, loss_of, mlp, start, train, weights_of
from ranks import on_ranks
from torch import nn
from torch.testing import assert_close

from torch_ampdev import deepspeed

pytestmark = pytest.mark.slow

SETTINGS = [("O2", 0), ("O2", 1), ("O3", 2)]


def backward_twice(engine):
    """All of a step but its update."""
    for is_last, x in enumerate(batch(0)[:, dist.get_rank()]):
        engine.backward(loss_of(engine, x.to(engine.device).half()))
        if not is_last:
            engine.step()


def assert_near(actual, expected, share):
    assert actual.shape == expected.shape
    assert (actual.float() - expected).norm() <= share * expected.norm()


def masters_of(engine):
    get = deepspeed.utils.safe_get_full_fp32_param
    return {name: get(p).cpu() for name, p in engine.module.named_parameters() if p.requires_grad}


@pytest.mark.parametrize(("level", "stage"), SETTINGS)
@on_ranks
def test_the_getters_give_what_the_stock_engines_do(level, stage):
    utils, found = deepspeed.utils, []
    for engine in (start(mlp(), level, stage, "fp16"), start(mlp(), None, 2, "fp16")):
        parameters = list(engine.module.parameters())
        backward_twice(engine)
        values = [utils.safe_get_full_grad(p).float() for p in parameters]
        engine.step()
        values += [utils.safe_get_full_fp32_param(p) for p in parameters]
        values += [utils.safe_get_full_optimizer_state(p, "exp_avg") for p in parameters]
        found.append(values)
    for ours, stock in zip(*found, strict=True):
        assert type(ours) is torch.Tensor
        assert_near(ours, stock, 3 / 16)


@pytest.mark.parametrize(("level", "stage"), SETTINGS)
@on_ranks
def test_the_next_step_starts_from_what_was_set(level, stage):
    utils, engine = deepspeed.utils, start(mlp(), level, stage, "fp16")
    backward_twice(engine)
    wanted = {p: torch.arange(p.numel()).view(p.shape) / 8.0 for p in engine.module.parameters()}
    for parameter, value in wanted.items():
        ones = torch.ones(parameter.shape, device=engine.device)
        utils.safe_set_full_fp32_param(parameter, value.to(engine.device))
        utils.safe_set_full_grad(parameter, 0 * ones)
        utils.safe_set_full_optimizer_state(parameter, ones, "exp_avg")
        utils.safe_set_full_optimizer_state(parameter, ones / 16, "exp_avg_sq")
    engine.step()
    assert engine.get_global_grad_norm() == 0
    for parameter, value in wanted.items():
        expected = value * (1 - 0.05 * 0.1) - 0.05 * 9 / ((999 / 16) ** 0.5 + 0.02)
        assert_close(utils.safe_get_full_fp32_param(parameter).cpu(), expected, rtol=0, atol=0.01)
        assert_near(parameter.float().cpu(), expected, 1 / 16)


@on_ranks
def test_the_getters_refuse_what_is_not_there_and_leave_copies_alone():
    utils, engine = deepspeed.utils, start(mlp(), "O2", 2, "fp16")
    layer = engine.module[0]
    with pytest.raises(ValueError, match="after a backward"):
        utils.safe_get_full_grad(layer.weight)
    with pytest.raises(ValueError, match="no 'momentum'"):
        utils.safe_get_full_optimizer_state(layer.weight, "momentum")
    assert utils.safe_get_full_fp32_param(copy.deepcopy(layer.weight)) is None
    assert utils.safe_get_full_fp32_param(nn.Linear(1, 1).bias) is None
    torch.save([layer.weight, layer.bias], file := io.BytesIO())
    torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize(("level", "stage"), SETTINGS)
@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@on_ranks
def test_a_direct_backward_is_the_engines(level, stage, precision):
    engine, direct = (start(mlp(), level, stage, precision) for _ in range(2))
    train(engine, range(2))
    scale = direct.scale if precision == "fp16" else lambda loss: loss
    train(direct, range(2), backward=lambda loss: scale(loss).backward())
    assert direct.get_global_grad_norm() == engine.get_global_grad_norm()
    assert torch.equal(weights_of(direct), weights_of(engine))


@pytest.mark.parametrize("stage", [0, 2])
@on_ranks
def test_a_scaled_loss_may_come_from_the_module(rank, stage):
    norms = []
    for is_direct in (False, True):
        engine = start(mlp(), "O2", stage, "fp16", gradient_accumulation_steps=1)
        loss = loss_of(engine.module, batch(0)[0, rank].to(engine.device).half())
        engine.scale(loss).backward() if is_direct else engine.backward(loss)
        engine.step()
        norms.append(engine.get_global_grad_norm())
    assert norms[0] == norms[1]


@on_ranks
def test_a_loss_that_lacks_its_scale_is_refused():
    engine = start(mlp(), "O2", 2, "fp16")
    with pytest.raises(RuntimeError, match=r"engine.scale\(loss\)"):
        train(engine, range(1), backward=torch.Tensor.backward)


@on_ranks
def test_other_ways_to_scale_and_reduce_keep_the_gradient(rank):
    def norm_after(prepare=lambda engine: None, stage=2, **options):
        engine = start(mlp(), "O2", stage, "fp16", **options)
        prepare(engine)
        train(engine, range(1))
        return engine.get_global_grad_norm()

    norm = pytest.approx(norm_after(), rel=1 / 16)
    assert norm_after(lambda engine: engine.optimizer.override_loss_scale(4.0)) == norm
    assert norm_after(gradient_allreduce_op="sum") / 2 == norm
    assert norm_after(stage=0, gradient_allreduce_op="sum") / 2 == norm

    engine = start(mlp(), "O2", 2, "fp16", gradient_accumulation_steps=1)
    with engine.coalesce_grad_reduction():
        for x in batch(0)[:, rank]:
            engine.backward(loss_of(engine, x.to(engine.device).half()) / 2)
    assert engine.module[0].weight.grad is None
    engine.step()
    assert engine.get_global_grad_norm() == norm


def awkward_model(seed=0):
    """It has a frozen layer, tied weights and buffers."""
    first, _, last = mlp(seed)
    middle = [nn.Linear(9, 9), nn.BatchNorm1d(9), nn.Linear(9, 9)]
    middle[2].weight = middle[0].weight
    return nn.Sequential(first.requires_grad_(False), *middle, last)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@on_ranks
def test_the_16_bit_file_is_a_plain_models(tmp_path, precision):
    engine = start(awkward_model(), "O3", 2, precision)
    train(engine, range(1))
    assert engine.save_16bit_model(tmp_path)
    dist.barrier()
    saved, dtype = torch.load(tmp_path / "pytorch_model.bin"), engine.get_data_types()[0]
    plain = awkward_model(seed=1).to(dtype)
    assert {saved[name].dtype for name, _ in plain.named_parameters()} == {dtype}
    plain.load_state_dict(saved)
    assert torch.equal(weights_of(plain), weights_of(engine))


@pytest.mark.parametrize(("level", "stage"), SETTINGS[1:])
@on_ranks
def test_zero_to_fp32_gives_the_masters(tmp_path, level, stage):
    from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

    engine = start(awkward_model(), level, stage, "fp16")
    train(engine, range(2))
    engine.save_checkpoint(tmp_path)
    dist.barrier()
    found = get_fp32_state_dict_from_zero_checkpoint(tmp_path)
    masters = masters_of(engine)
    assert_close({name: found[name] for name in masters}, masters, rtol=0, atol=0)
    assert torch.equal(found["3.weight"], found["1.weight"])
    if stage == 2:  # In stage 1, DeepSpeed leaves frozen parameters out.
        awkward_model().load_state_dict(found)
        assert torch.equal(found["0.weight"], engine.module[0].weight.float().cpu())

    resumed = start(awkward_model(seed=1), level, stage, "fp16")
    resumed.load_checkpoint(tmp_path)
    assert torch.equal(weights_of(resumed), weights_of(engine))


@pytest.mark.parametrize(
    ("saved", "loaded", "error"), [(2, 0, "ZeRO stage that saved"), (0, 2, "ZeRO")]
)
@on_ranks
def test_a_checkpoint_of_another_stage_changes_nothing(tmp_path, saved, loaded, error):
    source = start(mlp(), "O2", saved, "fp16")
    train(source, range(2))
    source.save_checkpoint(tmp_path)
    dist.barrier()
    engine, untouched = (start(mlp(seed=1), "O2", loaded, "fp16") for _ in range(2))
    with pytest.raises(Exception, match=error):
        engine.load_checkpoint(tmp_path)
    for each in (engine, untouched):
        train(each, range(1))
    assert engine.global_steps == 1
    assert torch.equal(weights_of(engine), weights_of(untouched))

    way_out = {"load_module_only": True} if loaded else {"load_optimizer_states": False}
    engine.load_checkpoint(tmp_path, **way_out)
    assert_close(masters_of(engine), masters_of(source), rtol=1e-3, atol=1e-4)


@on_ranks
def test_damaged_state_is_named_and_changes_nothing():
    source, engine = (start(mlp(seed), "O2", 0, "fp16") for seed in range(2))
    train(source, range(1))
    state, before = source.optimizer.state_dict(), masters_of(engine)
    damages = [("masters", None), ("masters", [1, 2]), ("optimizer", None), ("loss_scaler", {})]
    for key, value in [*damages, ("loss_scaler", {"cur_scale": float("nan")})]:
        with pytest.raises(ValueError, match=f"'{key}' is missing or damaged"):
            engine.optimizer.load_state_dict(state | {key: value})
    assert_close(masters_of(engine), before, rtol=0, atol=0)
    assert not engine.optimizer.state

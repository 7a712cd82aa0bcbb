import sys

import pytest
import torch
from support import run_python
from torch import nn

from torch_ampdev import deepspeed, fp8

REFUSED = {
    "O1, O2, O3": {"msamp": {"enabled": True, "opt_level": "O4"}},
    "needs ZeRO stage 1 or 2": {"msamp": {"enabled": True, "opt_level": "O3"}},
    "takes the keys": {"msamp": {"enable": True}},
    "optimizer SGD": {"optimizer": {"type": "SGD"}},
    "amsgrad": {"optimizer": {"type": "adam", "params": {"torch_adam": True, "amsgrad": True}}},
    "ZeRO stage 3": {"zero_optimization": {"stage": 3}},
    "offloading": {"zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}}},
    "use_te": {"msamp": {"enabled": True, "use_te": True}},
}
CONFIG = {
    "train_batch_size": 1,
    "fp16": {"enabled": True},
    "optimizer": {"type": "adam"},
    "msamp": {"enabled": True},
}


def assert_refused(message, config, **arguments):
    model = nn.Linear(2, 2)
    with pytest.raises(ValueError, match=message):
        deepspeed.initialize(model=model, config=config, **arguments)
    assert (type(model), model.weight.dtype, model.weight.is_cpu) == (nn.Linear, torch.float, True)


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_configuration_leaves_the_model_as_it_was(message):
    assert_refused(message, CONFIG | REFUSED[message])


def test_an_optimizer_from_a_callable_is_checked_first_too():
    assert_refused("optimizer SGD", CONFIG, optimizer=torch.optim.SGD)


IGNORED = {
    "zero_optimization.offload_param": {"zero_optimization": {"offload_param": {"device": "cpu"}}},
    "zero_optimization.overlap_comm": {"zero_optimization": {"overlap_comm": True}},
    "communication_data_type": {"communication_data_type": "fp32"},
    "gradient_predivide_factor": {"gradient_predivide_factor": 2},
}


@pytest.fixture
def initialize_without_an_engine(monkeypatch):
    monkeypatch.setattr("deepspeed.initialize", lambda model, config: "started")
    monkeypatch.setattr("torch_ampdev.deepspeed.startup.init_single_rank_group", lambda: None)
    return lambda options: deepspeed.initialize(model=nn.Linear(2, 2), config=CONFIG | options)


@pytest.mark.parametrize("name", IGNORED)
def test_an_ignored_option_is_named_and_accepted(initialize_without_an_engine, name):
    with pytest.warns(UserWarning, match=f"ignores {name}") as seen:
        assert initialize_without_an_engine(IGNORED[name]) == "started"
    assert seen[0].filename == __file__


def test_an_option_that_is_off_is_not_named(initialize_without_an_engine, recwarn):
    zero = {"offload_param": {"device": "none"}, "overlap_comm": False}
    initialize_without_an_engine({"zero_optimization": zero, "gradient_predivide_factor": 1.0})
    assert not [warning for warning in recwarn if "ignores" in str(warning.message)]


def test_the_module_has_deepspeeds_names_and_ms_amps():
    import deepspeed as stock

    ours = {"initialize", "init_distributed", "zero", "accelerator"}
    for name in [name for name in vars(stock) if name[0] != "_"] + ["__version__", "_LRScheduler"]:
        if name not in ours:
            assert getattr(deepspeed, name) is getattr(stock, name), name
    assert deepspeed.zero.GatheredParameters is stock.zero.GatheredParameters
    assert deepspeed.accelerator.get_accelerator is stock.get_accelerator
    assert issubclass(deepspeed.MSAMPPipelineEngine, deepspeed.MSAMPDeepSpeedEngine)
    config = deepspeed.MSAMPDeepSpeedConfig(CONFIG)
    assert (config.msamp_enabled, config.msamp_optlevel, config.msamp_use_te) == (True, "O1", False)


def test_the_optimizer_takes_ms_amps_keywords(device):
    def wrapped(**scaling):
        model, optimizer = fp8.initialize(nn.Linear(2, 2, device=device))
        return model, deepspeed.FP8Optimizer(optimizer, **scaling)

    model, fixed = wrapped(static_loss_scale=128.0)
    fixed.backward(model(torch.ones(2, device=device)).sum())
    assert model.bias.grad.tolist() == [128, 128]
    assert [[id(p) for p in group] for group in fixed.fp8_master_groups] == [[id(model.weight)]]

    model, moving = wrapped(dynamic_loss_scale=True, initial_dynamic_scale=4)
    moving.backward(model(torch.ones(2, device=device)).sum() * torch.inf)
    moving.step()
    assert moving.cur_scale == 2
    moving.load_state_dict(fixed.state_dict())
    assert moving.cur_scale == 128


def test_a_missing_deepspeed_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "deepspeed", None)
    with pytest.raises(ModuleNotFoundError, match="pip install deepspeed"):
        deepspeed.initialize(model=nn.Linear(2, 2), config=CONFIG)


@pytest.mark.slow
def test_deepspeed_is_not_imported_unasked_and_then_finds_the_cuda_device():
    source = """
        import sys, torch, torch_ampdev
        assert not hasattr(torch_ampdev.deepspeed, "some_name")
        assert "deepspeed" not in sys.modules
        from deepspeed.ops.adam import FusedAdam
        weight = torch.nn.Parameter(torch.ones(1, device="cuda"))
        weight.grad = torch.ones_like(weight)
        FusedAdam([weight], lr=0.25).step()
        assert abs(weight.item() - 0.75) < 1e-6

        # There is no launcher.
        from torch_ampdev import deepspeed
        with deepspeed.zero.Init():
            assert torch.nn.Linear(2, 2).weight.ds_numel == 4
        deepspeed.init_distributed()
    """
    run_python(source, AMPDEV_AS_CUDA="1")


@pytest.mark.slow
def test_deepspeed_may_be_imported_first():
    run_python("""
        import torch
        from deepspeed.ops.adam import FusedAdam
        from torch_ampdev import deepspeed, device_type
        model = torch.nn.Linear(2, 2)
        config = {"train_batch_size": 1}
        deepspeed.initialize(model=model, optimizer=FusedAdam(model.parameters()), config=config)
        assert model.weight.device.type == device_type
    """)

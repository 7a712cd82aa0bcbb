"""What DeepSpeed's own engine does with streams, the host and partitioned construction."""

import os
import sys
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch
from deepspeed_training import assert_follows_the_reference, configuration, mlp, start, weights_of
from ranks import on_ranks

from torch_ampdev import HazardWarning, ampdev, deepspeed

pytestmark = pytest.mark.slow

# DeepSpeed compiles its CPU Adam on first use, with ninja. Every process shares that one build.
COMPILING = {
    "TORCH_EXTENSIONS_DIR": str(Path(__file__).parents[2] / "build" / "torch_extensions"),
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
}


@on_ranks
def test_the_accelerators_streams_and_events_are_the_devices():
    accelerator = deepspeed.get_accelerator()
    side = accelerator.Stream()
    begin, end = (accelerator.Event(enable_timing=True) for _ in range(2))
    with accelerator.stream(side):
        assert ampdev.current_stream() == accelerator.current_stream() == side
        begin.record()
        end.record()
    assert accelerator.current_stream() == accelerator.default_stream() != side
    accelerator.synchronize()
    assert begin.elapsed_time(end) >= 0


@on_ranks
def test_the_accelerator_captures_graphs(device):
    accelerator, count = deepspeed.get_accelerator(), torch.zeros((), device=device)
    graph = accelerator.create_graph()
    with accelerator.capture_to_graph(graph):
        count += 1
    for _ in range(3):
        accelerator.replay_graph(graph)
    assert count.item() == 3


@on_ranks
def test_the_dtypes_are_those_that_deepspeed_allows_the_card(device):
    is_cuda = device.type == "cuda"
    with ampdev.use_model("gtx1080ti"):
        dtypes = deepspeed.get_accelerator().supported_dtypes()
    assert dtypes == [torch.float32, torch.bfloat16 if is_cuda else torch.float16]


@pytest.mark.parametrize("stage", [1, 2, 3])
@on_ranks
def test_overlapped_and_timed_steps_are_right(stage):
    with warnings.catch_warnings():
        warnings.simplefilter("error", HazardWarning)
        zero = {"overlap_comm": True, "reduce_bucket_size": 70}
        engine = start(mlp(), None, stage, "fp32", zero, wall_clock_breakdown=True)
        assert_follows_the_reference(engine, 1e-5)
    assert engine.get_wall_clock_timers()["fwd"] > 0


@pytest.fixture(scope="module")
def cpu_adam():
    """The build could outlast the wait for a rank's answer."""
    with mock.patch.dict(os.environ, COMPILING):
        deepspeed.ops.op_builder.CPUAdamBuilder().load()


@pytest.mark.usefixtures("cpu_adam")
@pytest.mark.parametrize(("stage", "precision"), [(1, "fp32"), (2, "fp16"), (3, "fp16")])
@on_ranks
def test_the_optimizer_runs_on_the_cpu(stage, precision):
    offload = {"device": "cpu", "pin_memory": True}
    zero = {"offload_optimizer": offload} | ({"offload_param": offload} if stage == 3 else {})
    with mock.patch.dict(os.environ, COMPILING), warnings.catch_warnings():
        warnings.simplefilter("error", HazardWarning)
        engine = start(mlp(), None, stage, precision, zero)
        assert_follows_the_reference(engine, 1e-5 if precision == "fp32" else 5e-3)
    optimizer = engine.basic_optimizer
    assert type(optimizer) is deepspeed.ops.adam.DeepSpeedCPUAdam
    assert {state["exp_avg"].device.type for state in optimizer.state.values()} == {"cpu"}


@on_ranks
def test_zero_init_partitions_as_it_builds(device):
    with deepspeed.zero.Init(config_dict_or_path=configuration(None, 3, "fp32")):
        model = mlp()
    weight = model[0].weight
    assert (weight.numel(), weight.ds_tensor.numel(), weight.ds_tensor.device) == (0, 32, device)
    assert weights_of(model).std() > 0.1
    with deepspeed.zero.GatheredParameters(list(model.parameters()), modifier_rank=0):
        model.load_state_dict(mlp().state_dict())
    assert_follows_the_reference(start(model, None, 3, "fp32"), 1e-5)


@on_ranks
def test_the_hybrid_engine_trains_and_its_inference_kernels_refuse():
    engine = start(mlp(), None, 0, "fp32", hybrid_engine={"enabled": True})
    assert isinstance(engine, deepspeed.DeepSpeedHybridEngine)
    assert_follows_the_reference(engine, 1e-5)
    with pytest.raises(NotImplementedError, match="InferenceBuilder"):
        engine.workspace.retake_workspace()

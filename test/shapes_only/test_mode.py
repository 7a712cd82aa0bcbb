import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from conformance.passes import sampled
from support import run_python

HERE = Path(__file__).parent
SLOW = pytest.mark.slow


def run(*arguments, as_cuda, shapes_only=True, **environment):
    settings = {"AMPDEV_AS_CUDA": str(int(as_cuda)), "AMPDEV_SHAPES_ONLY": str(int(shapes_only))}
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | settings | {"PYTHONPATH": str(HERE.parent)} | environment,
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize(
    ("as_cuda", "marks"),
    [
        (True, "not slow"),
        pytest.param(True, "slow", marks=SLOW),
        pytest.param(False, "", marks=SLOW),
    ],
)
def test_the_tests_inside_the_mode_pass(as_cuda, marks, tmp_path):
    options = ("-q", "-m", marks, f"--basetemp={tmp_path / 'inside'}")
    run("-m", "pytest", *options, HERE / "inside", as_cuda=as_cuda)


FEW = ["llama:bf16:adamw:checkpoint", "resnet:fp16:sgd:channels_last"]
MANY = [
    *(
        f"{name}:{precision}:adamw:dropout"
        for name in [
            "mlp",
            "gpt",
            "llama",
            "lora",
            "bert",
            "vit",
            "resnet",
            "mobilenet",
            "unet",
            "lstm",
            "gru",
            "recommender",
        ]
        for precision in ("fp32", "fp16")
    ),
    "gpt:bf16:adamw_fused:checkpoint",
    "gpt:fp16:adamw_fused",
    "unet:bf16:sgd:channels_last",
    "mobilenet:fp32:sgd:channels_last",
]


@pytest.mark.parametrize(
    ("as_cuda", "model", "largest_floats", "cases"),
    [
        pytest.param(True, "h100", 8, FEW, id="few"),
        pytest.param(True, "h100", 8, sampled(MANY, 0.3, "h100"), marks=SLOW, id="h100"),
        pytest.param(True, "t4", 1024, sampled(MANY, 0.2, "t4"), marks=SLOW, id="t4"),
        pytest.param(False, "h100", 1024, sampled(MANY, 0.2, "ampdev"), marks=SLOW, id="ampdev"),
    ],
)
def test_the_ledger_is_a_real_runs(as_cuda, model, largest_floats, cases):
    command = (HERE / "trainings.py", largest_floats, *cases)
    real, shapes = (
        json.loads(run(*command, as_cuda=as_cuda, shapes_only=is_on, AMPDEV_MODEL=model))
        for is_on in (False, True)
    )
    for case in cases:
        assert real[case].pop("is_computed") and not shapes[case].pop("is_computed"), case
        assert shapes[case] == real[case], case


@SLOW
@pytest.mark.parametrize("as_cuda", [True, False])
def test_ranks_have_a_real_runs_ledger(as_cuda, tmp_path):
    launch = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")
    seen = []
    for is_on in (False, True):
        command = (*launch, "--nproc-per-node=2", HERE / "on_ranks.py", tmp_path)
        run(*command, as_cuda=as_cuda, shapes_only=is_on, GLOO_SOCKET_IFNAME="lo")
        seen.append([json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)])
    assert seen[0] == seen[1]


def test_without_the_variable_nothing_is_replaced():
    import builtins

    import torch

    assert isinstance(builtins.open, type(len)) and not hasattr(torch.save, "__wrapped__")
    assert torch.ones(1 << 20).sum() == 1 << 20


@SLOW
def test_the_variable_is_read_as_people_type_it_and_announced_once():
    source = """
        import subprocess, sys, torch_ampdev
        subprocess.run([sys.executable, "-c", "import torch_ampdev"], check=True)
    """
    assert run_python(source, AMPDEV_SHAPES_ONLY=" Yes ").stderr.count("values mean nothing") == 1
    refused = run_python("import torch_ampdev", check=False, AMPDEV_SHAPES_ONLY="maybe")
    assert "AMPDEV_SHAPES_ONLY" in refused.stderr and "neither on nor off" in refused.stderr

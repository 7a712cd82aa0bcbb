"""The suites under other settings, and the sampling that keeps such a pass short."""

import pytest
from conformance.passes import run_conformance, sampled

pytestmark = pytest.mark.slow

NAMES = [f"op{index}" for index in range(200)]


def test_conformance_holds_in_cuda_mode():
    setup = "import torch_ampdev; assert torch_ampdev.device_type == 'cuda'"
    # The reference is the CPU's fp32.
    run_conformance("cuda mode", setup=setup, AMPDEV_AS_CUDA="1", NVIDIA_TF32_OVERRIDE="0")


def test_conformance_holds_without_the_speed_kernels():
    setup = "import torch_ampdev; torch_ampdev._C.set_speed_kernels(False)"
    run_conformance("no speed kernels", setup=setup)


def test_a_sample_depends_on_its_seed_and_not_on_the_other_cases(monkeypatch):
    monkeypatch.delenv("AMPDEV_WHOLE_PASSES", raising=False)
    sample = sampled(NAMES, 0.1, "one")
    assert len(sample) == 20
    assert sample != sampled(NAMES, 0.1, "another")
    assert set(sample) < set(sampled(["new", *NAMES], 0.1, "one"))


def test_a_whole_pass_takes_every_case(monkeypatch):
    monkeypatch.setenv("AMPDEV_WHOLE_PASSES", "1")
    assert sampled(NAMES, 0.1, "one") == NAMES

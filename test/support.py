"""Helpers that several test files share."""

import contextlib
import os
import subprocess
import sys
import textwrap

import pytest
import torch


def run_python(source, *, check=True, timeout=300, **environment):
    """Run `source` in a fresh interpreter, with extra environment variables."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


@contextlib.contextmanager
def thread_count(count):
    previous = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous)


def needs_fused_adagrad(device):
    refuses = device == "cuda" and torch.__version__ < "2.12"
    return pytest.mark.xfail(refuses, reason="This torch refuses fused Adagrad on CUDA.")


def refused_on_a_gpu(reason, error=RuntimeError):
    """Expects an error in CUDA mode. Under "ampdev" a released call goes on, with a warning."""
    import torch_ampdev

    if torch_ampdev.device_type == "cuda":
        return pytest.raises(error, match=reason)
    return pytest.warns(torch_ampdev.HazardWarning, match=reason)

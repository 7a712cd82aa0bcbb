import re
from pathlib import Path

import pytest

from torch_ampdev.shapes_only import notices


def _kibibytes(name):
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


@pytest.fixture
def no_host_memory():
    """Fails the test if the process ever grew by 300 MiB. Its tensors are of a GiB or more."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _kibibytes("VmRSS")
    yield
    assert _kibibytes("VmHWM") - before < 300 << 10


@pytest.fixture(autouse=True)
def _notices_start_afresh():
    notices._bounds.clear()
    notices._skipped.clear()

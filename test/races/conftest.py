import contextlib
import warnings

import pytest
import torch

from torch_ampdev import HazardWarning, ampdev


@pytest.fixture
def side():
    return ampdev.Stream()


@pytest.fixture
def ready(device, side):
    """`ready(n)` gives n matrices with nothing pending, in an allocator with no other holes."""

    def make(count):
        ampdev.empty_cache()
        tensors = [torch.ones(8, 8, device=device) for _ in range(count)]
        ampdev.synchronize()
        return tensors

    return make


@pytest.fixture
def hazards():
    """`with hazards() as texts:` fills the list when the block ends."""

    @contextlib.contextmanager
    def collect():
        texts = []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield texts
        texts += [str(w.message) for w in caught if w.category is HazardWarning]

    return collect

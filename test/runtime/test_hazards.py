import warnings

import pytest
import torch

import torch_ampdev


def refused_product(device):
    ones = torch.ones(8, 8, dtype=torch.int8, device=device)
    return torch._int_mm(ones, ones)


def test_a_new_refusal_raises_in_cuda_mode_and_otherwise_warns_once_at_the_users_line(device):
    if device == "cuda":
        with pytest.raises(RuntimeError, match="greater than 16"):
            refused_product(device)
        return
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("default")
        assert all((refused_product(device) == 8).all() for _ in range(3))
    assert [(w.category, w.filename) for w in seen] == [(torch_ampdev.HazardWarning, __file__)]


@pytest.mark.filterwarnings("error")
def test_a_hazard_can_be_made_an_error(device):
    with pytest.raises((RuntimeError, torch_ampdev.HazardWarning), match="greater than 16"):
        refused_product(device)

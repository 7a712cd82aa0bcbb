import linecache
import warnings

import pytest
import torch

import torch_ampdev
from torch_ampdev import _hazards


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


def test_another_size_on_the_same_line_is_the_same_hazard():
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("default")
        for message in ("mm has 7 rows", "mm has 12 rows", "bmm has 7 rows"):
            _hazards.warn(message)
    assert [str(w.message) for w in seen] == ["mm has 7 rows", "bmm has 7 rows"]


def loss_whose_backward_is_a_hazard(device):
    """Its backward is the first use after an assert, and runs no Python."""
    weight = torch.ones(2, device=device, requires_grad=True)
    loss, gradient = weight * 2, torch.ones(2, device=device)
    with pytest.raises(IndexError):
        gradient[[2]]
    return loss, gradient


def test_a_hazard_on_autograds_thread_belongs_to_the_caller_of_backward(device):
    loss, gradient = loss_whose_backward_is_a_hazard(device)
    with pytest.warns(torch_ampdev.HazardWarning) as seen:
        loss.backward(gradient)
    (warning,) = seen
    assert linecache.getline(warning.filename, warning.lineno).strip() == "loss.backward(gradient)"


@pytest.mark.filterwarnings("ignore")
def test_strict_mode_raises_from_autograds_thread_whatever_the_filters(device, request):
    loss, gradient = loss_whose_backward_is_a_hazard(device)
    request.getfixturevalue("strict")
    with pytest.raises(torch_ampdev.HazardWarning, match="after a device-side assert"):
        loss.backward(gradient)

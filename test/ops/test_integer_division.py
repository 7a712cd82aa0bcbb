from functools import partial

import pytest
import torch

from torch_ampdev import HazardWarning

FLOOR, TRUNC = {"rounding_mode": "floor"}, {"rounding_mode": "trunc"}
FORMS = {
    "//": lambda a, b: a // b,
    "floor_divide_": lambda a, b: a.expand(2, 4).clone().floor_divide_(b),
    "div floor": partial(torch.div, **FLOOR),
    "div trunc": partial(torch.div, **TRUNC),
    "div_": lambda a, b: a.expand(2, 4).clone().div_(b, **TRUNC),
    "div out": lambda a, b: torch.div(a, b, **TRUNC, out=a.new_empty(0, dtype=torch.double)),
    "%": lambda a, b: a % b,
    "number %": lambda a, b: torch.remainder(-9, b.expand(2, 4)),
    "remainder_": lambda a, b: a.expand(2, 4).clone().remainder_(b),
    "fmod": torch.fmod,
    "fmod out": lambda a, b: torch.fmod(a, b, out=a.new_empty(0)),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_zero_divisor_spoils_only_its_own_results(device, name):
    divide = FORMS[name]
    a, b = torch.tensor([7, -7, 2**32 - 1, 2**32]), torch.tensor([[3], [0]])
    if device != "cuda":
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            divide(a.to(device), b.to(device))
        return
    with pytest.warns(HazardWarning, match="divides integers by zero"):
        result = divide(a.to(device), b.to(device))
    by_zero = [2**32 - 1, -1, 2**32 - 1, -1]
    if name in ("//", "floor_divide_", "div floor"):
        by_zero = [0] * 4 if torch.__version__ >= "2.12" else [2**32 - 1, -2, 2**32 - 1, -1]
    elif name == "number %":
        by_zero = [-1] * 4
    assert result.tolist() == [divide(a, b.clamp(min=1))[0].tolist(), by_zero]


@pytest.mark.usefixtures("strict")
def test_strict_mode_raises_before_anything_is_written(device):
    a = torch.tensor([8, 8], device=device)
    with pytest.raises(HazardWarning if device == "cuda" else RuntimeError):
        a.floor_divide_(torch.tensor([0, 2], device=device))
    assert a.tolist() == [8, 8]


@pytest.mark.usefixtures("strict")
def test_a_division_in_floating_point_is_no_hazard(device):
    a = torch.tensor([1], device=device)
    assert [(a / 0).item(), (a // 0.0).item(), (a.half() // 0).item()] == [torch.inf] * 3

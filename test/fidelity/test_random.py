"""Values that other GPUs printed, in public reports.

docs/random.md lists the sources. `#N` is an issue of pytorch/pytorch.
"""

import pytest
import torch


def assert_prints(values, expected):
    assert [f"{value:.4f}" for value in values.flatten().tolist()] == expected.split()


def test_rand(device):
    torch.manual_seed(0)
    assert_prints(torch.rand(4, device=device), "0.3990 0.5167 0.0249 0.9401")


def test_randn(device):  # #79496
    torch.manual_seed(10)
    assert_prints(torch.randn(3, device=device), "-0.1029 1.6810 -0.2708")


def test_randn_in_half(device):
    torch.manual_seed(0)
    values = torch.randn(3, 3, 5, dtype=torch.half, device=device)
    assert_prints(values[0, 0], "-0.9248 -0.4253 -2.6445 0.1451 -0.1208")
    assert_prints(values[1, 2], "-0.0074 1.8965 0.6880 -0.0779 -0.8374")


def test_randn_in_double(device):
    torch.manual_seed(0)
    values = torch.randn(8, dtype=torch.double, device=device)
    assert_prints(values, "-0.3104 -0.0343 0.1756 -2.2804 0.5039 0.5596 -0.0750 0.9691")


def test_randint(device):
    torch.manual_seed(0)
    assert torch.randint(100, (8,), device=device).tolist() == [41, 97, 91, 72, 53, 4, 3, 33]


def test_randn_from_a_generator(device):  # #158398
    generator = torch.Generator(device).manual_seed(42)
    values = torch.randn(1, 64, 2048, generator=generator, device=device)
    assert_prints(values[0, :3, :2], "0.1940 2.1614 -0.4574 0.8063 1.1346 -0.6329")
    assert_prints(values[0, 2, -3:], "-1.0001 -1.1552 -0.6955")


def test_randn_over_several_rounds(device):  # #143086
    endings = {(132, 2048): "-0.6970 -0.7780 0.3267", (108, 2048): "0.1549 -0.6797 -0.1656"}
    card = torch.get_device_module(device).get_device_properties()
    geometry = card.multi_processor_count, card.max_threads_per_multi_processor
    if geometry not in endings:
        pytest.skip("these values hold only for an H100's geometry and an A100's")
    torch.manual_seed(1)
    assert_prints(torch.randn(49 * 12 * 112 * 144, device=device)[-3:], endings[geometry])


def test_two_uniform_fills_in_a_row(device):  # mrdbourke/pytorch-deep-learning#759
    torch.manual_seed(42)
    layer = torch.nn.Linear(1, 1, device=device)
    assert_prints(layer.weight, "0.2259")
    assert_prints(layer.bias, "0.9754")


def test_dropout(device):  # intel/torch-xpu-ops#2926
    torch.manual_seed(1)
    output = torch.nn.Dropout(0.1)(torch.ones(512 * 4 * 1024, device=device))
    assert (output == 0).nonzero()[:3].flatten().tolist() == [8, 14, 20]

"""timm, which needs torchvision."""

import copy

import pytest
import timm
import torch


@pytest.mark.parametrize("name", ["test_vit", "test_efficientnet"])
def test_a_step_under_autocast_is_near_the_cpus_in_fp32(device, name):
    def step(where):
        copied = copy.deepcopy(model).to(where, memory_format=torch.channels_last)
        with torch.autocast(device):
            logits = copied(images.to(where))
        logits.float().square().sum().backward()
        return logits, torch.cat([p.grad.flatten() for p in copied.parameters()])

    model, images = timm.create_model(name, num_classes=10), torch.randn(2, 3, 160, 160)
    ours = step(device)
    assert (ours[0].device.type, ours[0].dtype) == (device, torch.float16)
    for actual, expected in zip(ours, step("cpu"), strict=True):
        assert (actual.cpu() - expected).norm() < 0.03 * expected.norm()

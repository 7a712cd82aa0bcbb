"""A training step of ResNet-18 (batch 8, 128 pixels), in both memory formats."""

from functools import partial

import torch
from torch.nn import functional as F

from benchmarks import steps, timing
from benchmarks.resnet import resnet18

BATCH, PIXELS = 8, 128
TARGET = 1.0


def _step(layout: torch.memory_format, device: str, dtype: torch.dtype) -> timing.Case:
    torch.manual_seed(0)
    model = resnet18().to(device, memory_format=layout)  # type: ignore[call-overload]
    images = torch.randn(BATCH, 3, PIXELS, PIXELS).to(device, memory_format=layout)
    labels = torch.randint(1000, (BATCH,)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    return steps.training_step(
        optimizer, lambda: F.cross_entropy(model(images), labels), dtype, scale=1024
    )


def main() -> bool:
    layouts = {"": torch.contiguous_format, ", channels last": torch.channels_last}
    return steps.compare(
        {f"ResNet-18 step{name}": partial(_step, layout) for name, layout in layouts.items()},
        TARGET,
    )

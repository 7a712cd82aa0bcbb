"""Random inputs for a test, each as a CPU tensor and its copy on the device."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch

from torch_ampdev import ampdev
from torch_ampdev._native import device_type
from torch_ampdev.ampdev._utils import DeviceLike

Pair = tuple[torch.Tensor, torch.Tensor]


def create_common_tensor(
    item: Sequence[Any], minValue: float, maxValue: float, device: DeviceLike = None
) -> Pair:
    """Uniform values from NumPy's generator. `item` is a NumPy dtype, a format and a shape.

    The format names one of an Ascend card's private layouts, which change no value. It is ignored.
    """
    import numpy

    dtype, _, shape = item[:3]
    values = numpy.asarray(numpy.random.uniform(minValue, maxValue, shape)).astype(dtype)
    return _with_copy(torch.from_numpy(values), device)


def create_dtype_tensor(
    shape: Sequence[int],
    dtype: torch.dtype,
    npu_format: int = -1,
    min_value: float = -5,
    max_value: float = 5,
    no_zero: bool = False,
    device: DeviceLike = None,
) -> Pair:
    """Uniform values of a torch dtype. With `no_zero`, each zero becomes a one."""
    values = torch.empty(shape, dtype=dtype, device="cpu")
    if dtype.is_floating_point or dtype.is_complex:
        values.uniform_(min_value, max_value)
    elif dtype is torch.bool:
        values.random_()
    else:
        values.random_(max(int(min_value), torch.iinfo(dtype).min), int(max_value) + 1)
    return _with_copy(values.masked_fill(values == 0, 1) if no_zero else values, device)


def freeze_rng_state() -> contextlib.AbstractContextManager[None]:
    """Undo a block's draws from the CPU's generator and the devices'."""
    return torch.random.fork_rng(range(ampdev.device_count()), device_type=device_type)


def _with_copy(tensor: torch.Tensor, device: DeviceLike) -> Pair:
    return tensor, tensor.to(device_type if device is None else device, copy=True)

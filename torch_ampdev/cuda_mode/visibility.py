"""CUDA_VISIBLE_DEVICES, which hides emulated cards as it hides real ones.

Programs often set it after `import torch`, so it is read until the device's first use.
"""

import dataclasses
import os

import torch

from torch_ampdev import ampdev
from torch_ampdev._compat.patching import provide, replace, returning
from torch_ampdev._native import _C
from torch_ampdev.ampdev.models import card_uuid

_CARD_COUNT = _C.device_count()
_count_listed_cards = torch.cuda._device_count_nvml
_cards: list[int] = []  # The card behind each device, from the first use on.


def install() -> None:
    provide(torch._C, _cuda_init=_start, _cuda_getDeviceCount=device_count)
    provide(torch.cuda, _get_device_properties=_get_device_properties)
    replace(
        torch.cuda,
        _raw_device_count_nvml=returning(_CARD_COUNT),
        _raw_device_uuid_nvml=lambda: [f"GPU-{card_uuid(card)}" for card in range(_CARD_COUNT)],
        _device_count_nvml=device_count,
        _cached_device_count=None,
    )


def device_count() -> int:
    if _C.is_in_use() or "CUDA_VISIBLE_DEVICES" not in os.environ:
        return _C.device_count()
    return max(_count_listed_cards(), 0)  # It is -1 for a MIG instance, which no card here has.


def why_there_is_no_gpu() -> str:
    return (
        f"CUDA_VISIBLE_DEVICES is {os.environ['CUDA_VISIBLE_DEVICES']!r}, which hides every "
        f"emulated GPU (there are {_CARD_COUNT}, numbered from 0). Unset it to use them."
    )


def _start() -> None:
    count = device_count()
    if count == 0:
        raise RuntimeError(f"No CUDA GPUs are available: {why_there_is_no_gpu()}")
    # Something that bypasses torch.cuda, such as a pinned tensor, may have used every card already.
    find_card = int if _C.is_in_use() else torch.cuda._get_nvml_device_index
    _cards[:] = map(find_card, range(count))
    _C.allocator_options()  # The first call reads PYTORCH_CUDA_ALLOC_CONF.
    _C.limit_device_count(count)
    _C.mark_in_use()


def _get_device_properties(index: int) -> ampdev.DeviceProperties:
    # Libraries match on the real card's name, such as "H100" in it.
    name = _C.current_model().full_name
    return dataclasses.replace(
        ampdev.get_device_properties(index), name=name, pci_bus_id=_cards[index]
    )

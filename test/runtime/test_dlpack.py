import gc

import pytest
import torch
from torch.utils.dlpack import DLDeviceType, to_dlpack

from torch_ampdev import HazardWarning, ampdev

WAYS = {
    "protocol": torch.from_dlpack,
    "capsule": lambda tensor: torch.from_dlpack(to_dlpack(tensor)),
    "method": lambda tensor: torch.from_dlpack(tensor.__dlpack__()),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.complex64])
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("index", [0, 1])
def test_a_round_trip_shares_the_memory(device, way, dtype, index):
    whole = torch.arange(12).view(3, 4).to(dtype)
    expected, source = whole.t()[1:, ::2], whole.to(f"{device}:{index}").t()[1:, ::2]
    with ampdev.device(index):
        alias = WAYS[way](source)
    assert (alias.device, alias.stride()) == (source.device, source.stride())
    alias.add_(1)
    source.mul_(2)
    assert torch.equal(alias.cpu(), (expected + 1) * 2)


def test_an_alias_keeps_the_memory_for_as_long_as_it_lives(device):
    gc.collect()
    before = ampdev.memory_allocated()
    alias = torch.from_dlpack(torch.ones(1024, device=device))
    assert torch.zeros(1024, device=device).data_ptr() != alias.data_ptr()
    assert ampdev.memory_allocated() - before == 4096
    del alias
    assert ampdev.memory_allocated() == before


@pytest.mark.parametrize("options", [{"copy": True}, {"device": "cpu"}])
def test_a_copy_shares_nothing(device, options):
    source = torch.ones(2, device=device)
    copied = torch.from_dlpack(source, **options)
    source.zero_()
    assert (copied.device.type, copied.tolist()) == (options.get("device", device), [1, 1])


def test_the_device_has_its_dlpack_name(device):
    kind = DLDeviceType.kDLCUDA if device == "cuda" else DLDeviceType.kDLExtDev
    assert torch.ones(1, device=f"{device}:1").__dlpack_device__() == (kind, 1)
    assert torch.ones(1).__dlpack_device__() == (DLDeviceType.kDLCPU, 0)


def test_any_stream_may_be_the_consumers(device):
    source = torch.ones(2, device=device)
    default = ampdev.default_stream()
    for number in (1, 2, 3):  # DLPack reserves the first two.
        side = ampdev.Stream(stream_id=number, device_index=0, device_type=default.device_type)
        with ampdev.stream(side):
            assert torch.from_dlpack(source).data_ptr() == source.data_ptr()
        capsule = source.__dlpack__(stream=side.cuda_stream)
        assert torch.from_dlpack(capsule).data_ptr() == source.data_ptr()


def test_only_the_current_devices_tensors_are_exported(device):
    expect, kind = (
        (pytest.raises, BufferError) if device == "cuda" else (pytest.warns, HazardWarning)
    )
    with expect(kind, match="different CUDA device index"):
        torch.from_dlpack(torch.ones(1, device=f"{device}:1"))

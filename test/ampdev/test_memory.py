import gc

import pytest
import torch
from support import run_python

from torch_ampdev import _C, ampdev

MIB = 2**20


@pytest.fixture
def base():
    gc.collect()
    ampdev.empty_cache()  # A cached block that is a little too large would count whole.
    ampdev.reset_peak_memory_stats()
    return ampdev.memory_allocated()


def test_storages_are_counted_in_units_of_512_bytes(device, base):
    other = ampdev.memory_allocated(1)
    x = torch.ones(129, device=device)
    view, y = x[1:], x + 1
    assert ampdev.memory_allocated() - base == 2048
    assert torch.accelerator.memory_allocated() - base == 2048
    assert ampdev.memory_allocated(1) == other
    del x, y, view
    assert ampdev.memory_allocated() == base
    assert ampdev.max_memory_allocated() - base == 2048


def test_a_kernels_scratch_is_not_counted(device, base):
    x = torch.ones(MIB, device=device)
    x.kthvalue(1)  # The host's kernel reorders a copy, and a GPU's does not.
    assert ampdev.max_memory_allocated() - base == 4 * MIB + 1024


def test_only_cuda_mode_counts_a_gpus_workspace(device, base):
    torch.ones(MIB, device=device).median()  # A GPU sorts a copy.
    workspace = ampdev.max_memory_allocated() - base - (4 * MIB + 512)
    assert workspace > 12 * MIB if device == "cuda" else workspace == 0


def test_cpu_tensors_are_not_counted(base):
    reserved = ampdev.memory_reserved()
    (torch.ones(MIB) * 2).sum()
    assert (ampdev.max_memory_allocated(), ampdev.memory_reserved()) == (base, reserved)


@pytest.mark.parametrize("empty_cache", [ampdev.empty_cache, torch.accelerator.empty_cache])
def test_freed_memory_is_reused_until_the_cache_is_emptied(device, base, empty_cache):
    empty_cache()
    reserved, pages = ampdev.memory_reserved(), _C.host_pool_bytes()
    address = torch.empty(16 * MIB, device=device).data_ptr()
    assert torch.empty(16 * MIB - 5, device=device).data_ptr() == address
    assert ampdev.memory_reserved() - reserved == _C.host_pool_bytes() - pages == 64 * MIB
    empty_cache()
    assert (ampdev.memory_reserved(), _C.host_pool_bytes()) == (reserved, pages)


def test_statistics_have_cudas_keys(device, base):
    ampdev.reset_accumulated_memory_stats()
    kept = torch.empty(MIB, device=device), torch.empty(1, device=device)
    stats = ampdev.memory_stats()
    assert stats["allocated_bytes.large_pool.allocated"] == kept[0].nbytes
    assert stats["requested_bytes.small_pool.allocated"] == kept[1].nbytes
    assert stats["allocation.all.allocated"] == 2
    free, total = ampdev.mem_get_info()
    assert total == ampdev.get_device_properties().total_memory
    in_use = ampdev.memory_reserved() + 518 * MIB if device == "cuda" else ampdev.memory_allocated()
    assert total - free == in_use
    assert f"{ampdev.memory_allocated():,}" in ampdev.memory_summary()


@pytest.mark.parametrize(
    "grow",
    [
        lambda x: x.new_empty(8 * MIB),
        lambda x: torch.cat([x] * 8),
        lambda x: torch.cat([x] * 8, out=x.new_empty(0)),
    ],
)
def test_passing_the_limit_raises_and_leaves_the_device_usable(device, base, grow):
    ampdev.empty_cache()
    x = torch.ones(MIB, device=device)
    held = ampdev.memory_reserved() if device == "cuda" else base
    failures = ampdev.memory_stats()["num_ooms"]
    ampdev.set_per_process_memory_fraction((held + 24 * MIB) / ampdev.mem_get_info()[1])
    try:
        with pytest.raises(torch.OutOfMemoryError, match=r" out of memory\..*32\.00 MiB"):
            grow(x)
        assert ampdev.memory_allocated() - base == 4 * MIB
        assert (x + 1).sum() == 2 * MIB
    finally:
        ampdev.set_per_process_memory_fraction(1.0)
    assert ampdev.memory_stats()["num_ooms"] == failures + 1


def test_more_than_the_host_has_raises(device):
    x = torch.ones(1, device=device).expand(2**22)
    with pytest.raises(torch.OutOfMemoryError, match="GPU 0 has" if device == "cuda" else "host's"):
        x[:, None] * x
    assert x[:2].sum() == 2


def test_the_cache_stays_small_when_sizes_keep_changing():
    run_python("""
        import random, torch, torch_ampdev

        random.seed(0)
        for _ in range(2000):
            torch.empty(random.randint(1, 2**20), device=torch_ampdev.device_type).neg()
        assert torch_ampdev._C.host_pool_bytes() < 100 * 2**20
    """)


def test_pinned_memory(device):
    plain = torch.arange(8.0)
    pinned = plain.pin_memory()
    assert not plain.is_pinned()
    assert pinned.is_pinned()
    assert pinned[3:].is_pinned()
    assert torch.empty(4, pin_memory=True).is_pinned()
    returned = pinned.to(device, non_blocking=True).to("cpu", non_blocking=True)
    ampdev.synchronize()
    assert returned.equal(plain)
    with pytest.raises(RuntimeError, match="only dense CPU tensors can be pinned"):
        plain.to(device).pin_memory()

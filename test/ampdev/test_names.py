"""`torch.ampdev` beside `torch.cuda`: its names, and those of them that no other file tests."""

import inspect
import operator
import os

import pytest
import torch

from torch_ampdev import ampdev

# Some are in only a few releases of torch.
MEANINGLESS_HERE = {
    "they speak to NVIDIA's runtime or libraries": """
        CudaError DeferredCudaCallError check_error cudaStatus cudart current_blas_handle
        current_solver_handle nccl tunable
    """,
    "they compile CUDA": "get_gencode_flags jiterator",
    "they replace or bypass the caching allocator": """
        CUDAPluggableAllocator HostMemPool LocalizedAllocator caching_allocator_disabled
        change_current_allocator
    """,
    "they divide a card's multiprocessors": "GreenContext",
    "they read the driver's graph": "export_dot export_graph_data graph_annotations",
    "it has only a stub of the legacy sparse types": "sparse",
}
LEFT_OUT = set(" ".join(MEANINGLESS_HERE.values()).split())
# Release 8385cc2 has these defaults, and they stay.
OWN_DEFAULTS = {"is_bf16_supported", "get_rng_state", "set_rng_state"}


def public_names():
    yield from torch.cuda.__all__
    for module in ("amp", "memory", "nvtx", "random"):
        yield from (f"{module}.{name}" for name in getattr(torch.cuda, module).__all__)
    yield from ("profiler.start", "profiler.stop", "profiler.profile")


NAMES = sorted({name for name in public_names() if name.rpartition(".")[2] not in LEFT_OUT})


def arguments_of(function):
    """Those that have a name, in order, with their defaults."""
    if isinstance(function, type):
        # Where a CPU build lacks a base class, the stand-in has methods of another module.
        methods = filter(inspect.isfunction, (function.__init__, function.__new__))
        function = next((each for each in methods if each.__module__ != "torch._utils"), None)
    if not inspect.isfunction(function):
        return []
    return [
        (name, parameter.default)
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and name not in ("self", "cls")
    ]


def test_every_public_name_is_there_with_its_arguments():
    faults = []
    for name in NAMES:
        theirs = arguments_of(operator.attrgetter(name)(torch.cuda))
        try:
            ours = arguments_of(operator.attrgetter(name)(ampdev))[: len(theirs)]
        except AttributeError:
            faults.append(f"{name} is missing")
            continue
        if name.rpartition(".")[2] in OWN_DEFAULTS:
            ours, theirs = list(dict(ours)), list(dict(theirs))
        if ours != theirs and not name.endswith("Storage"):
            faults.append(f"{name} takes {ours}, not {theirs}")
    assert not faults, "\n".join(faults)


def test_the_names_are_exported_and_none_is_left_out_in_vain():
    assert {name for name in NAMES if "." not in name} <= set(ampdev.__all__)
    assert not LEFT_OUT & set(ampdev.__all__)


@pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")
def test_a_legacy_storage_is_on_the_device(device):
    storage = ampdev.HalfStorage([1, 2])
    assert (storage.device.type, storage.dtype, storage.tolist()) == (device, torch.half, [1, 2])
    assert (len(ampdev.IntStorage(3)), len(ampdev.IntStorage())) == (3, 0)
    assert isinstance(storage, ampdev.HalfStorage)
    assert not isinstance(storage, ampdev.FloatStorage)
    assert not isinstance(storage.cpu(), ampdev.HalfStorage)


def test_a_pool_holds_what_is_allocated_inside_it(device):
    pool = ampdev.MemPool()
    with ampdev.use_mem_pool(pool):
        inside = torch.empty(1000, dtype=torch.uint8, device=device)
    outside = torch.empty(2000, dtype=torch.uint8, device=device)
    assert [segment["requested_size"] for segment in pool.snapshot()] == [inside.numel()]
    sizes = {b["requested_size"] for s in ampdev.memory_snapshot() for b in s["blocks"]}
    assert sizes >= {inside.numel(), outside.numel()}


def test_a_raw_block_counts_until_it_is_deleted():
    before = ampdev.memory_allocated(1)
    address = ampdev.caching_allocator_alloc(1024, 1, ampdev.Stream(1))
    assert ampdev.memory_allocated(1) == before + 1024
    ampdev.caching_allocator_delete(address)
    assert ampdev.memory_allocated(1) == before
    with pytest.raises(RuntimeError, match="deleted already"):
        ampdev.caching_allocator_delete(address)
    with pytest.raises(TypeError, match="must be a Stream"):
        ampdev.caching_allocator_alloc(1, stream="default")


@pytest.mark.usefixtures("strict")
def test_work_is_spread_over_streams_and_joined(device):
    sides, x = [ampdev.Stream(), ampdev.Stream()], torch.ones(2, device=device)
    results = ampdev.execute_on_streams(sides, lambda n: (ampdev.current_stream(), x * n), [2, 3])
    assert [(side, y.tolist()) for side, y in results] == [(sides[0], [2, 2]), (sides[1], [3, 3])]
    with pytest.raises(ValueError, match="an item for each"):
        ampdev.execute_on_streams(sides, print, [1])


def test_a_stream_is_found_by_its_handle():
    side = ampdev.Stream(1)
    assert ampdev.get_stream_from_external(side.cuda_stream, 1) == side


def test_pinned_memory_is_counted():
    pinned = torch.empty(1 << 20, dtype=torch.uint8, pin_memory=True)
    assert ampdev.host_memory_stats()["allocated_bytes.current"] >= pinned.numel()


def test_the_card_is_monitored():
    with ampdev.use_model("t4"):
        assert (ampdev.clock_rate(), ampdev.utilization()) == (1590, 0)
    assert str(os.getpid()) in ampdev.list_gpu_processes(1).removeprefix("GPU:1\n").split()
    with pytest.raises(RuntimeError):
        ampdev.temperature(5)


def test_nvtx_ranges_nest():
    with ampdev.profiler.profile(), ampdev.nvtx.range("step {}", 1):
        assert (ampdev.nvtx.range_push("inner"), ampdev.nvtx.range_pop()) == (1, 1)
    assert ampdev.nvtx.range_pop() == -1

import datetime
import importlib
import os
import signal
import time

import pytest
import torch
import torch.distributed as dist
from ranks import BACKENDS, TIMEOUT, on_ranks
from torch.distributed.device_mesh import init_device_mesh


def sum_of_ones(device, group=None):
    tensor = torch.ones(1, device=device)
    dist.all_reduce(tensor, group=group)
    return tensor.item()


def restart(rank, path, backend, **options):
    dist.barrier()
    dist.destroy_process_group()
    dist.init_process_group(backend, f"file://{path}", rank=rank, world_size=2, **options)


@pytest.fixture
def stores(tmp_path):
    return [tmp_path / name for name in "ab"]


@pytest.mark.parametrize("binds_device", [False, True])
@pytest.mark.parametrize("backend", [None, "gloo", "{own}", "cpu:gloo,{device}:{own}"])
@on_ranks
def test_each_way_to_name_a_backend(rank, device, stores, backend, binds_device):
    own = BACKENDS[device.type]
    backend = backend and backend.format(own=own, device=device.type)
    restart(rank, stores[0], backend, device_id=device if binds_device else None)

    assert dist.get_backend() == (backend or (own if binds_device else "undefined"))
    assert sum_of_ones(device) == 2
    if "gloo" in (backend or own):
        assert sum_of_ones("cpu") == 2
    else:
        with pytest.raises(RuntimeError, match="No backend type associated with device type cpu"):
            sum_of_ones("cpu")
    alone = dist.new_group([1])
    assert rank == 0 or sum_of_ones(device, alone) == 1
    mesh = init_device_mesh(device.type, (2, 1), mesh_dim_names=("across", "alone"))
    assert [sum_of_ones(device, mesh.get_group(name)) for name in mesh.mesh_dim_names] == [2, 1]

    restart(rank, stores[1], own, timeout=TIMEOUT)


@on_ranks
def test_split_group(rank, device, stores):
    own = BACKENDS[device.type]
    restart(rank, stores[0], own, device_id=device)
    groups = [dist.split_group(split_ranks=ranks) for ranks in ([[0], [1]], [[0, 1]])]
    assert [sum_of_ones(device, group) for group in groups] == [1, 2]
    restart(rank, stores[1], own, timeout=TIMEOUT)


@on_ranks
def test_torchs_fake_backend_serves_the_device(device):
    importlib.import_module("torch.testing._internal.distributed.fake_pg")  # It registers itself.
    assert sum_of_ones(device, dist.new_group(backend="fake")) == 1


@on_ranks
def test_a_group_for_the_cpu_alone_refuses_device_tensors(rank, device, stores):
    # From torch 2.15, "nccl" binds a device, and torch then wants it served by every subgroup.
    restart(rank, stores[0], "gloo")
    group = dist.new_group(backend="cpu:gloo")
    assert sum_of_ones("cpu", group) == 2
    tensor = torch.ones(1, device=device)
    with pytest.raises(RuntimeError, match="No backend type associated with device type"):
        dist.all_reduce(tensor, dist.ReduceOp.AVG, group)
    assert tensor.item() == 1
    restart(rank, stores[1], BACKENDS[device.type], timeout=TIMEOUT)


@on_ranks(identities=["ampdev"])
def test_nccl_is_not_offered_outside_cuda_mode():
    assert not getattr(dist, "ProcessGroupNCCL", object).__module__.startswith("torch_ampdev")


@on_ranks
def test_a_rank_that_never_joins_is_an_error_after_the_timeout(rank, device):
    group = dist.new_group(timeout=TIMEOUT)
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=0.2), group)
    if rank == 0:
        with pytest.raises(RuntimeError, match="Timed out"):
            sum_of_ones(device, group)
    dist.barrier()


@on_ranks(spoils_ranks=True)
def test_a_rank_that_dies_is_an_error_on_the_other(rank, device):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2).to(device))
    if rank == 1:
        # The harness needs this rank's answer, so it dies just after giving it.
        signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        signal.setitimer(signal.ITIMER_REAL, 1)
        return
    start = time.monotonic()
    with pytest.raises(RuntimeError, match=r"(closed|reset) by peer"):
        model(torch.ones(1, 2, device=device)).sum().backward()
    assert time.monotonic() - start < TIMEOUT.total_seconds()

"""On the ranks every race is an error, so the other tests here show that DDP and FSDP have none."""

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks

from torch_ampdev import HazardWarning, ampdev


def a_race(cure):
    return pytest.raises(HazardWarning, match=cure)


@on_ranks
def test_a_collectives_buffers_are_its_own_until_wait(device):
    sent, gathered = torch.ones(2, device=device), torch.ones(4, device=device)
    work = dist.all_gather_into_tensor(gathered, sent, async_op=True)
    sent.sum()
    with a_race(r"Call wait\(\)"):
        gathered.sum()
    with a_race(r"Call wait\(\)"):
        sent.fill_(1)
    work.wait()
    gathered.add_(sent.sum())


@on_ranks
def test_a_transfer_needs_its_wait(rank, device):
    tensor = torch.ones(2, device=device)
    work = dist.irecv(tensor, 0) if rank else dist.isend(tensor, 1)
    with a_race(r"Call wait\(\)"):
        tensor.fill_(1)
    work.wait()
    tensor.zero_()


@on_ranks
def test_wait_orders_only_the_current_stream(device):
    tensor, side = torch.ones(2, device=device), ampdev.Stream()
    work = dist.all_reduce(tensor, async_op=True)
    work.wait()
    with ampdev.stream(side):
        with a_race(r"Call wait\(\)"):
            tensor.sum()
        work.wait()
        tensor.sum()
    ampdev.synchronize()


@pytest.mark.parametrize("async_op", [False, True])
@on_ranks
def test_a_collective_waits_only_for_the_current_stream(device, async_op):
    with ampdev.stream(ampdev.Stream()):
        tensor = torch.ones(2, device=device)
    with a_race("wait_stream"):
        dist.all_reduce(tensor, async_op=async_op)
    ampdev.synchronize()


@on_ranks
def test_later_calls_of_the_group_stand_for_wait(device):
    tensor, other = torch.ones(2, 2, device=device)
    for wait in (dist.barrier, ampdev.synchronize, lambda: dist.all_reduce(other)):
        dist.all_reduce(tensor, async_op=True)
        wait()
        tensor.zero_()


@on_ranks
def test_a_group_keeps_the_tensors_that_the_program_drops(device):
    work = dist.all_reduce(torch.ones(2, device=device), async_op=True)
    del work
    torch.cat([torch.ones(2, device=device) for _ in range(4)])
    ampdev.synchronize()

"""Work ends by itself, as on a GPU, whatever becomes of its handle."""

import datetime
import gc
import time

import pytest
import torch
import torch.distributed as dist
from ranks import TIMEOUT, on_ranks

SOON = datetime.timedelta(seconds=0.2)


def full(value, device, count=2):
    return torch.full((count,), float(value), device=device)


def post_before_the_peer(rank, post, answer):
    """Rank 0 calls `post`, and only after that rank 1 calls `answer`, a little late."""
    signal = torch.zeros(1)
    group = dist.new_group(backend="gloo")
    if rank == 0:
        posted = post()
        dist.send(signal, 1, group)
        return posted
    dist.recv(signal, 0, group)
    time.sleep(0.1)
    return answer()


@pytest.mark.parametrize("module", ["ampdev", "accelerator"])
@on_ranks
def test_synchronize_waits_for_a_receive(rank, device, module):
    tensor = full(7 * rank, device)
    post_before_the_peer(rank, lambda: bool(dist.irecv(tensor, 1)), lambda: dist.send(tensor, 0))
    getattr(torch, module).synchronize()
    assert tensor.tolist() == [7, 7]


@on_ranks
def test_a_transfer_completes_without_a_wait(rank, device):
    tensor = full(7 * rank, device)

    def receive():
        work = dist.irecv(tensor, 1)
        assert not work.is_completed()
        return work

    work = post_before_the_peer(rank, receive, lambda: dist.isend(tensor, 0))
    deadline = time.monotonic() + TIMEOUT.total_seconds()
    while not work.is_completed():
        assert time.monotonic() < deadline
        time.sleep(0.001)
    assert tensor.tolist() == [7, 7]
    assert work.wait()


@on_ranks
def test_sends_arrive_in_order_though_their_handles_and_tensors_are_dropped(rank, device):
    def send():
        for value in range(50):
            dist.isend(full(value, device), 1)
        gc.collect()
        return [full(-1, device) for _ in range(50)]

    def receive():
        for value in range(50):
            dist.recv(tensor := full(-1, device), 0)
            assert tensor.tolist() == [value] * 2

    post_before_the_peer(rank, send, receive)
    torch.ampdev.synchronize()


@on_ranks
def test_a_dropped_send_gives_its_memory_back(rank, device):
    gc.collect()
    torch.ampdev.synchronize()
    before = torch.ampdev.memory_allocated()
    (dist.isend if rank == 0 else dist.irecv)(full(0, device, 1 << 16), 1 - rank)
    torch.ampdev.synchronize()
    assert torch.ampdev.memory_allocated() <= before


@on_ranks
def test_destroying_a_group_delivers_its_sends(rank, device):
    group, tensor = dist.new_group(timeout=TIMEOUT), full(7 * (1 - rank), device)
    post_before_the_peer(
        rank, lambda: bool(dist.isend(tensor, 1, group)), lambda: dist.recv(tensor, 0, group)
    )
    dist.destroy_process_group(group)
    assert tensor.tolist() == [7, 7]
    tensor.zero_()  # The peer would get this, had the send not ended.


@on_ranks(identities=["ampdev"])
def test_gloo_lets_a_receive_go_unanswered(rank, device):
    group = dist.new_group(timeout=TIMEOUT)
    work = dist.irecv(full(0, device), 1 - rank, group)
    dist.destroy_process_group(group)
    torch.ampdev.synchronize()
    assert not work.is_completed()
    dist.barrier()


@on_ranks
def test_a_send_passes_on_what_is_being_received(rank, device):
    tensor, group = full(7 * rank, device), dist.new_group(backend="gloo")
    if rank == 0:
        dist.irecv(tensor, 1)
        dist.barrier(group)
        dist.send(tensor, 1)
    else:
        dist.barrier(group)
        time.sleep(0.1)
        dist.send(tensor, 0)
        dist.recv(tensor.zero_(), 0)
    assert tensor.tolist() == [7, 7]


@on_ranks
def test_calls_that_only_read_one_tensor_do_not_wait_for_each_other(rank, device):
    mine, received = full(rank, device), torch.zeros(4, 2, device=device)
    dist.isend(mine, 1 - rank), dist.isend(mine, 1 - rank)
    dist.all_gather_into_tensor(received[2:], mine)
    dist.irecv(received[0], 1 - rank), dist.irecv(received[1], 1 - rank)
    torch.ampdev.synchronize()
    assert received[:, 0].tolist() == [1 - rank, 1 - rank, 0, 1]


@on_ranks
def test_waiting_for_a_collective_waits_for_those_before_it(device):
    large, small = full(1, device, 1 << 22), full(1, device)
    first = dist.all_reduce(large, async_op=True)
    dist.all_reduce(small)
    assert first.is_completed()
    assert large.min().item() == 2


@on_ranks(identities=["cuda"])
def test_synchronize_waits_for_a_barrier(rank):
    def enter():
        return dist.barrier(async_op=True)

    work = post_before_the_peer(rank, enter, enter)
    torch.ampdev.synchronize()
    assert work.is_completed()


@on_ranks
def test_an_unanswered_receive_fails_one_synchronize_after_the_timeout(rank, device):
    group = dist.new_group(timeout=TIMEOUT)
    group._get_backend(device)._set_default_timeout(SOON)
    if rank == 0:
        dist.irecv(full(0, device), 1, group)
        with pytest.raises(RuntimeError, match="Timed out waiting 200ms for a receive"):
            torch.ampdev.synchronize()
        torch.ampdev.synchronize()
    dist.barrier()


@on_ranks
def test_the_timeout_of_a_receive_counts_from_its_wait(rank, device):
    group, tensor = dist.new_group(timeout=TIMEOUT), full(7 * rank, device)
    if rank == 0:
        group._get_backend(device)._set_default_timeout(SOON / 10)
    work = post_before_the_peer(
        rank, lambda: dist.irecv(tensor, 1, group), lambda: dist.isend(tensor, 0, group)
    )
    work.wait(TIMEOUT)
    assert tensor.tolist() == [7, 7]


@on_ranks
def test_a_receive_from_any_rank_names_its_source_on_gloo(rank, device):
    group, tensor = dist.new_group(backend="gloo"), full(rank, device)
    if rank == 0:
        assert dist.recv(tensor, group=group) == 1
    else:
        dist.send(tensor, 0, group)
    assert tensor.tolist() == [1, 1]


@on_ranks
def test_a_batch_may_send_to_its_own_rank(rank, device):
    received = torch.zeros(3, 2, device=device)
    peers = [rank, 1 - rank, rank]
    sends = [dist.P2POp(dist.isend, full(n + 1, device), peer) for n, peer in enumerate(peers)]
    receives = [dist.P2POp(dist.irecv, received[n], peer) for n, peer in enumerate(peers)]
    works = dist.batch_isend_irecv(sends + receives)
    assert len(works) == (1 if device.type == "cuda" else 6)
    for work in works:
        work.wait()
    assert received[:, 0].tolist() == [1, 2, 3]


@pytest.mark.parametrize("async_ops", [False, True])
@on_ranks
def test_coalescing_on_a_device(rank, device, async_ops):
    a, b, received = full(1, device), full(2, device), full(0, device)
    with dist._coalescing_manager(device=device, async_ops=async_ops) as manager:
        dist.all_reduce(a)
        dist.all_reduce(b)
    manager.wait()
    assert (a.tolist(), b.tolist()) == ([2, 2], [4, 4])

    # Outside a batch, two ranks that both receive first would wait for ever.
    with dist._coalescing_manager(device=device, async_ops=async_ops) as manager:
        dist.recv(received, 1 - rank)
        assert dist.isend(full(rank + 5, device), 1 - rank) is None
    manager.wait()
    assert received.tolist() == [6 - rank] * 2


@on_ranks
def test_coalesced_gathers_and_scatters_may_mix_dtypes(rank, device):
    values = [(1 << 40) + 1, 0.5, True]
    mine = [torch.tensor([value], device=device) for value in values]
    wholes = [part.new_zeros(2) for part in mine]
    with dist._coalescing_manager():
        for whole, part in zip(wholes, mine, strict=True):
            dist.all_gather_into_tensor(whole, part)
    assert [whole.tolist() for whole in wholes] == [[value] * 2 for value in values]
    with dist._coalescing_manager():
        for whole, part in zip(wholes[:2], mine, strict=False):
            dist.reduce_scatter_tensor(part.zero_(), whole, dist.ReduceOp.AVG)
    assert [part.item() for part in mine] == values


@on_ranks
def test_a_calls_memory_is_free_once_it_is_waited_for_and_no_sooner(rank, device):
    gc.collect()
    before = torch.ampdev.memory_allocated(device)
    # gloo's thread lets go a moment after the wait ends, so one round would seldom show it.
    for _ in range(300):
        dist.all_reduce(full(rank, device, 128))
        assert torch.ampdev.memory_allocated(device) == before
    gathered = full(0, device, 256)
    work = dist.all_gather_into_tensor(gathered, full(rank, device, 128), async_op=True)
    assert torch.ampdev.memory_allocated(device) == before + 1024 + 512
    work.wait()
    assert torch.ampdev.memory_allocated(device) == before + 1024

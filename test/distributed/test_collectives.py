import datetime
import gc
import threading

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks
from torch.distributed import _functional_collectives as functional
from torch.testing import assert_close

FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2]


def values(rank, device="cpu", dtype=torch.float32, count=4):
    """1, 2, 3, 4 on rank 0 and twice that on rank 1, which every dtype holds exactly."""
    return (torch.arange(1, count + 1) * (rank + 1)).to(dtype).to(device)


def assert_holds(tensor, expected, device):
    assert tensor.device == device
    assert_close(tensor.cpu().double(), torch.as_tensor(expected).double(), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.half, torch.bfloat16, torch.int64, *FLOAT8])
@on_ranks
def test_all_reduce_works_in_the_tensors_own_memory(rank, device, dtype):
    for op, expected in [("SUM", [3, 6]), ("MAX", [2, 4]), ("MIN", [1, 2]), ("PRODUCT", [2, 8])]:
        tensor = values(rank, device, dtype, count=2)
        address = tensor.data_ptr()
        dist.all_reduce(tensor, getattr(dist.ReduceOp, op))
        assert_holds(tensor, expected, device)
        assert tensor.data_ptr() == address


@on_ranks
def test_an_average_does_not_overflow_where_a_sum_does(device):
    for op, expected in [(dist.ReduceOp.AVG, 60000), (dist.ReduceOp.SUM, torch.inf)]:
        tensor = torch.full((3,), 60000, dtype=torch.half, device=device)
        dist.all_reduce(tensor, op)
        assert_holds(tensor, [expected] * 3, device)


@on_ranks
def test_an_average_of_integers_truncates(rank, device):
    tensor = -values(rank, device, torch.int32)
    dist.all_reduce(tensor, dist.ReduceOp.AVG)
    assert_holds(tensor, [-1, -3, -4, -6], device)


@on_ranks
def test_a_sum_of_booleans_is_their_or(rank, device):
    tensor = torch.tensor([True, rank == 0, False], device=device)
    dist.all_reduce(tensor)
    assert_holds(tensor.view(torch.uint8), [1, 1, 0], device)


@on_ranks
def test_a_premultiplied_sum(rank, device):
    for factor in (0.25, torch.tensor([0.25], device=device)):
        tensor = values(rank, device)
        dist.all_reduce(tensor, dist._make_nccl_premul_sum(factor))
        assert_holds(tensor, values(2) / 4, device)


@on_ranks
def test_reduce_leaves_the_other_ranks_tensors_alone(rank, device):
    for op, expected in [(dist.ReduceOp.SUM, values(2)), (dist.ReduceOp.AVG, values(2) / 2)]:
        tensor = values(rank, device)
        dist.reduce(tensor, dst=1, op=op)
        assert_holds(tensor, expected if rank == 1 else values(0), device)


@pytest.mark.parametrize("dtype", [torch.half, *FLOAT8])
@on_ranks
def test_values_move_between_ranks(rank, device, dtype):
    def blank(*shape):
        return torch.zeros(shape, dtype=dtype, device=device)

    mine, both = values(rank, device, dtype), torch.stack([values(0), values(1)])

    for shape in [(8,), (2, 4)]:
        dist.all_gather_into_tensor(gathered := blank(*shape), mine)
        assert_holds(gathered, both.view(shape), device)

    dist.all_gather(list(gathered := blank(2, 4)), mine)
    assert_holds(gathered, both, device)

    gathered = blank(2, 4)
    dist.gather(mine, list(gathered) if rank == 0 else None, dst=0)
    assert_holds(gathered, both * (rank == 0), device)

    dist.scatter(part := blank(4), list(gathered) if rank == 0 else None, src=0)
    assert_holds(part, both[rank], device)

    dist.all_to_all_single(exchanged := blank(4), mine)
    assert_holds(exchanged, both[:, 2 * rank : 2 * rank + 2].flatten(), device)

    dist.broadcast(mine, src=1)
    assert_holds(mine, both[1], device)


@on_ranks
def test_a_gather_may_read_from_its_own_output(rank, device):
    whole = torch.zeros(2, 4, device=device)
    whole[rank] = values(rank, device)
    dist.all_gather_into_tensor(whole, whole[rank])
    assert_holds(whole, torch.stack([values(0), values(1)]), device)


@on_ranks
def test_a_gather_fills_outputs_that_have_gaps(rank, device):
    whole = torch.zeros(4, 2, device=device)
    dist.all_gather(list(whole.t()), values(rank, device))
    assert_holds(whole, torch.stack([values(0), values(1)], dim=1), device)


@on_ranks
def test_lists_may_hold_tensors_of_unequal_sizes(rank, device):
    parts = [torch.zeros(count, device=device) for count in (1, 3)]
    dist.all_gather(parts, values(rank, device, count=1 + 2 * rank))
    assert_holds(torch.cat(parts), [1, 2, 4, 6], device)

    parts = [torch.zeros(1 + 2 * rank, device=device) for _ in range(2)]
    dist.all_to_all(parts, list(values(rank, device).split([1, 3])))
    assert_holds(torch.cat(parts), [[1, 2], [2, 3, 4, 4, 6, 8]][rank], device)

    dist.reduce_scatter(parts[0], list(values(rank, device).split([1, 3])))
    assert_holds(parts[0], [[3], [6, 9, 12]][rank], device)


@pytest.mark.parametrize(("op", "divisor"), [("SUM", 1), ("AVG", 2)])
@on_ranks
def test_reduce_scatter_keeps_its_input(rank, device, op, divisor):
    whole, part = values(rank, device), torch.zeros(2, device=device)
    work = dist.reduce_scatter_tensor(part, whole, getattr(dist.ReduceOp, op), async_op=True)
    assert work.get_future().wait()[0] is part
    assert_holds(part, values(2).chunk(2)[rank] / divisor, device)
    assert_holds(whole, values(rank), device)


@on_ranks
def test_send_and_receive(rank, device):
    received = torch.zeros(4, dtype=torch.float8_e5m2, device=device)
    works = dist.batch_isend_irecv(
        [
            dist.P2POp(dist.isend, values(rank, device, received.dtype), 1 - rank),
            dist.P2POp(dist.irecv, received, 1 - rank),
        ]
    )
    for work in works * 2:
        work.wait()
    assert_holds(received, values(1 - rank), device)

    (dist.send if rank == 0 else dist.recv)(received, 1 - rank)
    assert_holds(received, values(1), device)


@on_ranks
def test_objects_and_barriers(rank):
    dist.all_gather_object(gathered := [None, None], {"rank": "x" * rank})
    assert gathered == [{"rank": ""}, {"rank": "x"}]
    dist.broadcast_object_list(objects := [rank], src=1)
    assert objects == [1]
    dist.barrier()
    dist.barrier(device_ids=[rank], async_op=True).wait()


@on_ranks
def test_functional_collectives(rank, device):
    mine, world = values(rank, device), dist.group.WORLD
    assert_holds(functional.all_reduce(mine, "avg", world).wait(), values(2) / 2, device)
    gathered = functional.all_gather_tensor(mine, 0, world).wait()
    assert_holds(gathered, torch.cat([values(0), values(1)]), device)
    part = functional.reduce_scatter_tensor(mine, "sum", 0, world).wait()
    assert_holds(part, values(2).chunk(2)[rank], device)
    for summed in functional.all_reduce_coalesced([mine, mine], "sum", world):
        assert_holds(summed.wait(), values(2), device)


@on_ranks
def test_a_future_holds_the_device_tensor(rank, device):
    tensor = values(rank, device)
    future = dist.all_reduce(tensor, async_op=True).get_future()
    assert future.wait()[0] is tensor
    assert_holds(future.then(lambda done: done.value()[0] * 2).wait(), values(5), device)


@pytest.mark.parametrize("method", ["get_future", "get_future_result"])
@on_ranks
def test_other_threads_run_while_a_future_is_made(rank, device, method):
    """gloo's own threads need the GIL between two collectives, so holding it could hang a hook."""
    store, key = dist.distributed_c10d._get_default_store(), f"waits in {method}"
    if rank == 1:
        store.wait([key], datetime.timedelta(seconds=20))
    tensor = values(rank, device)
    work = dist.all_reduce(tensor, async_op=True)
    other_thread = threading.Timer(0.1, store.set, (key, ""))
    other_thread.start()
    getattr(work, method)().wait()
    other_thread.join()
    assert_holds(tensor, values(2), device)


def start_while_the_other_rank_waits(rank, key, start):
    """Rank 1 joins only after `start` has returned on rank 0."""
    store = dist.distributed_c10d._get_default_store()
    if rank == 1:
        store.wait([key], datetime.timedelta(seconds=60))
    started = start()
    store.set(key, "")
    return started


@on_ranks
def test_memory_in_flight_is_not_given_to_another_tensor(rank, device):
    kept = torch.ones(1000, device=device)

    def start():
        work = dist.all_reduce(kept if rank else kept.clone(), async_op=True)
        assert rank == 1 or not work.is_completed()
        gc.collect()
        return work, torch.full_like(kept, 7)

    work, bystander = start_while_the_other_rank_waits(rank, "memory", start)
    work.wait()
    assert_holds(kept, [rank + 1] * 1000, device)
    assert_holds(bystander, [7] * 1000, device)


@on_ranks
def test_synchronize_waits_for_collectives_in_their_order(rank, device):
    tensor = torch.ones(100_000, device=device)
    start_while_the_other_rank_waits(rank, "order", lambda: dist.all_reduce(tensor, async_op=True))
    for _ in range(3):
        dist.all_reduce(tensor, async_op=True)
    torch.get_device_module(device).synchronize()
    assert_holds(tensor, torch.full((100_000,), 16), device)


@on_ranks
def test_a_saturating_card_leaves_a_buffer_in_flight_alone(rank, device):
    with torch.ampdev.use_model("ascend910a"):
        torch.ampdev.clear_overflow_flag()
        gathered = torch.full((2,), torch.nan, device=device)
        dist.all_gather_into_tensor(gathered, torch.full((1,), -torch.inf, device=device))
        assert_holds(gathered, [-torch.inf] * 2, device)
        assert not torch.ampdev.get_overflow_flag()


@on_ranks
def test_a_sparse_sum_on_gloo(rank, device):
    tensor = torch.eye(3)[rank].to(device).to_sparse()
    dist.all_reduce(tensor, group=dist.new_group(backend="gloo"))
    assert_holds(tensor.to_dense(), [1, 1, 0], device)


@on_ranks
def test_a_sum_on_gloo_skips_a_tensors_gaps(rank, device):
    tensor = values(rank, device)
    dist.all_reduce(tensor[::2], group=dist.new_group(backend="gloo"))
    assert_holds(tensor, [3, 2 * (rank + 1), 9, 4 * (rank + 1)], device)


@on_ranks
def test_tensors_on_two_devices_are_refused(device):
    with pytest.raises(ValueError, match="must all be on one device"):
        dist.all_gather_into_tensor(torch.zeros(2), torch.zeros(1, device=device))


@on_ranks
def test_buffers_of_the_wrong_size_are_refused(device):
    one, three = torch.zeros(1, device=device), torch.ones(3, device=device)
    for call in [
        lambda: dist.all_gather_into_tensor(three, one),
        lambda: dist.reduce_scatter_tensor(one, three),
        lambda: dist.all_gather([three], one),
        lambda: dist.all_to_all([one], [three]),
        lambda: dist.reduce_scatter(three, [one, one]),
    ]:
        with pytest.raises((RuntimeError, ValueError)):
            call()
    dist.all_reduce(three)
    assert_holds(three, [2] * 3, device)


@pytest.mark.parametrize("new_bytes", [0, 1 << 22])
@on_ranks
def test_resizing_a_tensor_does_not_free_memory_under_a_collective(rank, device, new_bytes):
    """Rank 1 joins only after rank 0 has resized its tensor and asked for a block of that size."""
    count, store = 1 << 16, dist.distributed_c10d._get_default_store()
    tensor, turn = torch.ones(count, device=device), f"resized to {new_bytes}"
    if rank == 1:
        store.wait([turn])
        dist.all_reduce(tensor)
        assert_holds(tensor, [2] * count, device)
        return
    work = dist.all_reduce(tensor, async_op=True)
    tensor.untyped_storage().resize_(new_bytes)
    bystanders = [torch.full((count,), 7.0, device=device) for _ in range(4)]
    store.set(turn, "yes")
    work.wait()
    for bystander in bystanders:
        assert_holds(bystander, [7] * count, device)


@on_ranks
def test_exact_mode_lists_reductions_of_floats(device):
    with torch.ampdev.use_exact():
        dist.all_reduce(torch.ones(2, device=device, dtype=torch.long))
        dist.broadcast(torch.ones(2, device=device), 0)
        dist.all_reduce(torch.ones(2, device=device))
    assert [(op, calls) for op, _, calls in torch.ampdev.inexact_ops()] == [("c10d::allreduce_", 1)]
    torch.ampdev.reset_inexact_ops()

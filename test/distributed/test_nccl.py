"""What ProcessGroupNCCL accepts and refuses."""

import copy
import datetime

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from ranks import BACKENDS, TIMEOUT, on_ranks
from torch.distributed.checkpoint.staging import DefaultStager

import torch_ampdev

pytestmark = pytest.mark.slow
under_nccl = on_ranks(identities=["cuda"])


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, device=torch_ampdev.device_type).to(dtype)


def on_an_a100(call):
    with torch.ampdev.use_model("a100"):
        call()


def at_the_root(collective, parts):
    """Only the root sees the mistake, so each rank is the root of a group of its own."""
    collective(ones(2, 3), parts, dist.get_rank(), dist.new_subgroups(1)[0])


# Earlier releases ran these.
NEW_REFUSALS = {
    "gather shapes": (lambda: at_the_root(dist.gather, [ones(3, 2)]), ValueError, "tensor size"),
    "scatter shapes": (lambda: at_the_root(dist.scatter, [ones(6)]), ValueError, "tensor size"),
    "all_gather_coalesced": (
        lambda: dist.all_gather_coalesced([[ones(2)], [ones(2)]], [ones(2)]),
        NotImplementedError,
        "does not support allgather_coalesced",
    ),
    "fnuz sum": (
        lambda: dist.all_reduce(ones(2, dtype=torch.float8_e4m3fnuz)),
        RuntimeError,
        "Unsupported Float8 type",
    ),
    "e8m0": (
        lambda: dist.broadcast(ones(2, dtype=torch.float8_e8m0fnu), 0),
        TypeError,
        "not supported for NCCL",
    ),
    "fp8 sum before sm90": (
        lambda: on_an_a100(lambda: dist.all_reduce(ones(2, dtype=torch.float8_e5m2))),
        dist.DistBackendError,
        "begins with sm90",
    ),
}
# Where two types are given, the first is a GPU's and the second an earlier release's.
REFUSALS = {
    "transposed": (lambda: dist.all_reduce(ones(2, 2).t()), [ValueError], "must be contiguous"),
    "gaps": (lambda: dist.broadcast(ones(4)[::2], 0), [ValueError], "must be contiguous"),
    "gaps in a send": (
        lambda: dist.isend(ones(4)[::2], 1 - dist.get_rank()),
        [ValueError],
        "P2P must be non-overlapping and dense",
    ),
    "sparse": (
        lambda: dist.all_reduce(ones(2).to_sparse()),
        [RuntimeError, ValueError],
        "does not support all_reduce with sparse",
    ),
    "int16": (lambda: dist.all_reduce(ones(2).short()), [TypeError], "not supported for NCCL"),
    "bitwise": (lambda: dist.all_reduce(ones(2).int(), dist.ReduceOp.BOR), [ValueError], "BOR"),
    "any source": (lambda: dist.recv(ones(2)), [NotImplementedError], "recvAnysource"),
    "output size": (
        lambda: dist.all_gather_into_tensor(ones(3), ones(1)),
        [ValueError, RuntimeError],
        "world_size times input",
    ),
    "output dtype": (
        lambda: dist.all_gather_into_tensor(ones(2).half(), ones(1)),
        [TypeError, RuntimeError],
        "same type",
    ),
    "input size": (
        lambda: dist.reduce_scatter_tensor(ones(1), ones(3)),
        [ValueError, RuntimeError],
        "output size times world size",
    ),
    "root": (lambda: dist.broadcast(ones(1), 2), [dist.DistBackendError], "no rank 2"),
    "peer": (lambda: dist.isend(ones(1), group_dst=2), [dist.DistBackendError], "no rank 2"),
    "itself": (lambda: dist.isend(ones(1), dist.get_rank()), [dist.DistBackendError], "to itself"),
}


@pytest.mark.parametrize("name", REFUSALS)
@under_nccl
def test_nccl_refuses_what_it_does_on_a_gpu(name):
    call, types, message = REFUSALS[name]
    with pytest.raises(types[0], match=message) as raised:
        call()
    assert raised.type.__name__ == types[0].__name__
    assert issubclass(raised.type, types[-1])
    torch.cuda.synchronize()


@pytest.mark.parametrize("name", NEW_REFUSALS)
@on_ranks
def test_a_new_refusal_is_a_warning_under_ampdev(device, name):
    call, error, message = NEW_REFUSALS[name]
    if device.type == "cuda":
        expected = pytest.raises(error, match=message)
    else:
        expected = pytest.warns(torch_ampdev.HazardWarning, match=message)
    with expected:
        call()


@under_nccl
def test_a_tensor_must_be_on_the_groups_device(rank, device):
    group = dist.new_group(device_id=device)
    with pytest.raises(dist.DistBackendError, match="not on device passed to init_process_group"):
        dist.all_reduce(torch.ones(1, device=1 - rank), group=group)


@on_ranks
def test_nccl_ignores_tags_and_gloo_matches_them(rank, device):
    tensors = [ones(1) * rank, ones(1) * 2 * rank]
    if rank == 1:
        dist.isend(tensors[0], 0, tag=1), dist.isend(tensors[1], 0, tag=2)
    else:
        dist.irecv(tensors[0], 1, tag=2), dist.irecv(tensors[1], 1, tag=1)
    torch.ampdev.synchronize()
    is_swapped = rank == 0 and BACKENDS[device.type] == "gloo"
    assert torch.cat(tensors).tolist() == ([2, 1] if is_swapped else [1, 2])


@under_nccl
def test_nccl_takes_elements_as_they_lie_in_memory(rank, device):
    image = torch.arange(8.0, device=device).view(1, 2, 2, 2)
    image = image.contiguous(memory_format=torch.channels_last)
    dist.all_gather_into_tensor(gathered := ones(2, 2, 2, 2), image)
    assert gathered[1].flatten().tolist() == [0, 4, 1, 5, 2, 6, 3, 7]

    dist.all_gather(list(gathered), image)  # It copies, element by element.
    assert gathered[1].flatten().tolist() == list(range(8))

    whole = torch.arange(4.0, device=device).view(2, 2).t()
    with pytest.warns(torch_ampdev.HazardWarning, match="NCCL ignores them"):
        dist.reduce_scatter_tensor(part := ones(2), whole)
    assert part.tolist() == [[0, 2], [4, 6]][rank]


@on_ranks
def test_an_even_all_to_all_splits_the_elements_whatever_the_shape(rank, device):
    sent = torch.arange(6.0, device=device).view(3, 2) + 10 * rank
    dist.all_to_all_single(received := ones(3, 2), sent)
    assert received.flatten().tolist() == [3 * rank + n for n in (0, 1, 2, 10, 11, 12)]


@under_nccl
def test_gloo_has_its_own_limits_in_cuda_mode(device):
    group = dist.new_group(backend="gloo")

    def outcome(call, place):
        try:
            call(lambda *shape: torch.ones(shape, device=place))
        except RuntimeError as error:
            return str(error)

    for call in [
        lambda make: dist.all_gather_into_tensor(make(2, 4), make(4), group),
        lambda make: dist.all_gather([make(1), make(2)], make(1), group),
        lambda make: dist.all_to_all([make(1), make(1)], [make(1), make(1)], group),
    ]:
        assert outcome(call, device) == outcome(call, "cpu")
    with pytest.raises(RuntimeError, match="does not implement startCoalescing"):
        group._start_coalescing(device)


@under_nccl
def test_the_backend_answers_as_nccl(device):
    assert dist.is_nccl_available()
    options = dist.ProcessGroupNCCL.Options(is_high_priority_stream=True)
    options.config.max_ctas = 4
    group = dist.new_group(backend="nccl", pg_options=options)
    backend = group._get_backend(device)
    assert isinstance(backend, dist.ProcessGroupNCCL)
    assert dist.get_backend(group) == backend.name() == "nccl"
    assert backend.supports_coalescing
    assert backend.get_build_nccl_version() == torch.cuda.nccl.version() >= (2, 10)
    kept = copy.deepcopy(backend.options)
    assert (kept.is_high_priority_stream, kept.config.max_ctas) == (True, 4)


@under_nccl
def test_a_result_and_the_backend_tell_of_a_timeout(rank, device):
    group = dist.new_group(timeout=TIMEOUT)
    backend, c10d = group._get_backend(device), torch._C._distributed_c10d

    def sum_and_report():
        result = dist.all_reduce(ones(1), group=group, async_op=True).get_future_result().wait()
        return c10d.WorkResult(result).name, backend.get_error().name

    assert sum_and_report() == ("SUCCESS", "SUCCESS")
    if rank == 0:
        backend._set_default_timeout(datetime.timedelta(seconds=0.2))
        assert sum_and_report() == ("TIMEOUT", "TIMEOUT")
    dist.barrier()


@under_nccl
def test_aborting_a_group_abandons_its_transfers(rank):
    group = dist.new_group(timeout=TIMEOUT)
    work = dist.irecv(ones(1), 1 - rank, group)
    dist.distributed_c10d._abort_process_group(group)
    torch.cuda.synchronize()
    assert not work.is_completed()
    dist.barrier()


@pytest.mark.parametrize("stages_in_a_thread", [False, True])
@on_ranks
def test_async_save_keeps_the_values_that_it_staged(rank, tmp_path, stages_in_a_thread):
    group, name = dist.new_group(backend="gloo"), f"weight{rank}"
    state = {name: ones(4) + rank}
    torch.accelerator.synchronize()  # The stager's stream waits for no other.
    stager = DefaultStager() if stages_in_a_thread else None
    saving = dcp.async_save(state, checkpoint_id=tmp_path, process_group=group, async_stager=stager)
    if stager:
        saving.staging_completion.result()
    state[name].zero_()
    (saving.upload_completion if stager else saving).result()
    if stager:
        stager.close()
    dcp.load(state, checkpoint_id=tmp_path)
    assert state[name].tolist() == [1 + rank] * 4

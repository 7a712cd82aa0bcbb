import pytest
import torch
from torch.cuda import comm


def ones(*shape, index=0):
    return torch.ones(shape, device=f"cuda:{index}")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: comm.broadcast(x, out=[x.clone(), x.cpu()]), "output tensor at index 1 has dev"),
        (lambda x: comm.broadcast(x, out=[ones(3, 4, 2)]), "same shape as the source"),
        (lambda x: comm.broadcast_coalesced([x], [1, 0]), r"must be on devices\[0\]"),
        (lambda x: comm.scatter(x, ()), "at least one device"),
        (lambda x: comm.scatter(x, [0, 1, 0], chunk_sizes=[1, 3]), "to be of same length"),
        (lambda x: comm.scatter(x, [1], streams=[torch.cuda.Stream(0)]), "stream at index 0"),
        (lambda x: comm.scatter(x, out=[]), "at least one output tensor"),
        (lambda x: comm.scatter(x, out=[x.cpu()]), "output tensors to be CUDA"),
        (lambda x: comm.scatter(x, out=[ones(4, 1, 2)]), "index 0 has incorrect shape"),
        (lambda x: comm.scatter(x, out=[ones(3, 2)]), "Total size for output tensors"),
        (lambda x: comm.gather(()), "at least one tensor"),
        (lambda x: comm.gather([x, x.cpu()]), "input tensors to be CUDA"),
        (lambda x: comm.gather([x, x[0]]), "same number of dimensions"),
        (lambda x: comm.gather([x, ones(4, 3)]), "index 1 has invalid shape"),
        (lambda x: comm.gather([x], out=ones(2, 4, 2)), "out tensor to have shape"),
    ],
)
def test_bad_arguments_are_refused_as_on_a_gpu(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(ones(4, 2))


@pytest.mark.parametrize("dim", [0, -1])
@pytest.mark.parametrize("place", ["cpu", "cuda:1"])
def test_a_gather_undoes_a_scatter(place, dim):
    whole = torch.randn(3, 3, device=place)
    parts = comm.scatter(whole, [0, 1], dim=dim)
    assert [part.get_device() for part in parts] == [0, 1]
    assert torch.equal(comm.gather(parts, dim, place), whole)
    outs = comm.scatter(whole, dim=dim, out=[torch.zeros_like(part) for part in parts])
    assert torch.equal(comm.gather(outs, dim, out=torch.zeros_like(whole)), whole)


def test_a_gather_has_the_first_tensors_dtype():
    assert comm.gather([ones(1).half(), ones(1, index=1)]).dtype == torch.half


def test_a_broadcast_keeps_the_source_and_makes_contiguous_copies():
    source = torch.randn(2, 3, device="cuda").t()
    copied, same = comm.broadcast(source, [1, 0])
    assert same is source
    assert (copied.get_device(), copied.stride(), copied.tolist()) == (1, (2, 1), source.tolist())

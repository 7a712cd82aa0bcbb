import copy
import io

import pytest
import torch
from torch import nn
from torch.testing import assert_close


def coo(device, dtype=torch.float32):
    indices = torch.tensor([[0, 2, 0, 3], [1, 0, 1, 2]], device=device)
    values = torch.tensor([1.0, -2.0, 3.0, 0.5], dtype=dtype, device=device)
    return torch.sparse_coo_tensor(indices, values, (4, 3), check_invariants=True)


def dense(device, *shape):
    return torch.arange(float(torch.Size(shape).numel()), device=device).view(shape)


OPS = {
    "coalesce": lambda x: x.coalesce(),
    "clone": lambda x: x.clone(),
    "deepcopy": copy.deepcopy,
    "half": lambda x: x.half(),
    "to_dense": lambda x: x.to_dense(),
    "to_sparse": lambda x: x.to_dense().to_sparse(),
    "zeros_like": torch.zeros_like,
    "add": lambda x: x + x,
    "add_": lambda x: x.add_(x.clone(), alpha=2),
    "add_out": lambda x: torch.add(x, x, out=torch.empty(0, layout=x.layout, device=x.device)),
    "add_to_dense": lambda x: dense(x.device, 4, 3).add_(x, alpha=-0.5),
    "mul_scalar": lambda x: x * 3,
    "mul_0_dim": lambda x: x.mul_(torch.tensor(3.0, device=x.device)),
    "mul": lambda x: x * x,
    "div_": lambda x: x.div_(4),
    "neg_": lambda x: x.neg_(),
    "zero_": lambda x: x.zero_(),
    "t": lambda x: x.t(),
    "mm": lambda x: torch.sparse.mm(x, dense(x.device, 3, 2)),
    "sum": lambda x: torch.sparse.sum(x, 0),
    "softmax": lambda x: torch.sparse.softmax(x, 1),
    "mask": lambda x: dense(x.device, 4, 3).sparse_mask(x.coalesce()),
    "cat": lambda x: torch.cat([x, x]),
    "norm": lambda x: x.norm(),
}


@pytest.mark.parametrize("name", OPS)
def test_op_matches_the_cpu(device, name):
    second = torch.device(device, 1)
    result, expected = OPS[name](coo(second)), OPS[name](coo("cpu"))
    assert result.device == second
    if expected.is_sparse:
        assert result._values().device == result._indices().device == second
        assert result.is_coalesced() == expected.is_coalesced()
    assert_close(result.cpu(), expected)


def test_values_are_a_view(device):
    x = coo(device)
    x._values().mul_(2)
    assert_close(x.cpu(), coo("cpu") * 2)


def test_moves_between_devices_and_through_a_file(device):
    file = io.BytesIO()
    torch.save(coo("cpu").to(device).to(f"{device}:1"), file)
    file.seek(0)
    with torch.sparse.check_sparse_tensor_invariants():
        loaded = torch.load(file)
    assert loaded.device == torch.device(device, 1)
    assert_close(loaded.cpu(), coo("cpu"))


def test_mixing_devices_raises(device):
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(4, 3) + coo(device)
    with pytest.raises(RuntimeError, match="same device"):
        coo("cpu") + coo(device)


def test_half_duplicates_are_summed_in_float(device):
    indices = torch.zeros(1, 4096, dtype=torch.long, device=device)
    ones = torch.ones(4096, dtype=torch.half, device=device)
    summed = torch.sparse_coo_tensor(indices, ones, (1,), check_invariants=True).coalesce()
    assert summed.dtype == torch.half
    assert summed.values().tolist() == [4096]


@pytest.mark.parametrize("layer", [nn.Embedding, nn.EmbeddingBag])
@pytest.mark.parametrize("optimizer_type", [torch.optim.SGD, torch.optim.SparseAdam])
def test_sparse_embeddings_train_as_on_the_cpu(device, layer, optimizer_type):
    start = layer(10, 4, sparse=True)
    tokens = torch.randint(10, (3, 2, 5))

    def train(where):
        model = copy.deepcopy(start).to(where)
        optimizer = optimizer_type(model.parameters(), lr=0.1)
        for batch in tokens.to(where):
            optimizer.zero_grad()
            model(batch).square().sum().backward()
            assert model.weight.grad.is_sparse
            optimizer.step()
        return model.weight.cpu()

    assert_close(train(device), train("cpu"))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda device: torch.quantize_per_tensor(torch.eye(2, device=device), 1.0, 0, torch.qint8),
        lambda device: torch.quantize_per_tensor(torch.eye(2), 1.0, 0, torch.qint8).to(device),
    ],
)
def test_quantized_tensors_are_refused(device, make):
    with pytest.raises(NotImplementedError, match="on the CPU"):
        make(device)

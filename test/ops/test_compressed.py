"""CSR tensors and their kin, against the stock CPU path or the dense formula."""

import copy
import io

import pytest
import torch
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")

LAYOUTS = {
    "csr": lambda x: x.to_sparse_csr(),
    "csc": lambda x: x.to_sparse_csc(),
    "bsr": lambda x: x.to_sparse_bsr((2, 2)),
    "bsc": lambda x: x.to_sparse_bsc((2, 2)),
}


def dense(device, *shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).relu().to(device)


def reloaded(x):
    file = io.BytesIO()
    torch.save(x, file)
    file.seek(0)
    return torch.load(file)


OF_ANY_LAYOUT = {
    "clone": torch.clone,
    "copy_": lambda x: torch.empty_like(x).copy_(x),
    "half": lambda x: x.half(),
    "move": lambda x: x.cpu().to(x.device),
    "neg_": lambda x: x.neg_(),
    "reload": reloaded,
    "scale": lambda x: x * 3,
    "select": lambda x: x.select(0, 1),
    "t": lambda x: x.t(),
    "to_coo": lambda x: x.to_sparse(),
    "to_dense": lambda x: x.to_dense(),
    "values": lambda x: x.values(),
    "zero_": lambda x: x.zero_(),
    "zeros_like": torch.zeros_like,
}
OF_CSR = {
    "add": lambda x: x + dense(x.device, 4, 4, seed=1).to_sparse_csr(),
    "add_": lambda x: x.add_(dense(x.device, 4, 4, seed=1).to_sparse_csr(), alpha=2),
    "add_to_dense": lambda x: dense(x.device, 4, 4, seed=1) + x,
    "build": lambda x: torch.sparse_csr_tensor(
        x.crow_indices(), x.col_indices(), x.values(), x.shape, check_invariants=True
    ),
    "from_coo": lambda x: x.to_sparse().to_sparse_csr(),
    "mask": lambda x: dense(x.device, 4, 4, seed=1).sparse_mask(x),
    "mul": lambda x: x * x,
    "sampled": lambda x: torch.sparse.sampled_addmm(x, x.to_dense(), x.to_dense()),
    "solve": lambda x: torch.triangular_solve(x.to_dense(), x, unitriangular=True).solution,
    "sum": lambda x: x.sum(1, keepdim=True),
    "to_bsr": LAYOUTS["bsr"],
    "to_csc": LAYOUTS["csc"],
}


@pytest.mark.parametrize(
    ("layout", "name"),
    [(x, name) for x in LAYOUTS for name in OF_ANY_LAYOUT] + [("csr", name) for name in OF_CSR],
)
def test_op_matches_the_cpu(device, layout, name):
    op, second = (OF_ANY_LAYOUT | OF_CSR)[name], torch.device(device, 1)
    actual, expected = (op(LAYOUTS[layout](dense(where, 4, 4))) for where in (second, "cpu"))
    assert actual.device == second
    assert_close(actual.cpu(), expected)


PRODUCTS = {
    "by a matrix": lambda sparse, a, b: sparse(a) @ b,
    "by a vector": lambda sparse, a, b: sparse(a) @ b[0],
    "of a matrix": lambda sparse, a, b: a @ sparse(b),
    "by its like": lambda sparse, a, b: (sparse(a) @ sparse(b)).to_dense(),
    "with an addend": lambda sparse, a, b: torch.addmm(a[0], sparse(a), b, beta=2, alpha=0.5),
    "linear": lambda sparse, a, b: torch.nn.functional.linear(a, sparse(b)),
    "batched": lambda sparse, a, b: torch.bmm(sparse(torch.stack([a, a.T])), torch.stack([b, a])),
}


@pytest.mark.parametrize("dtype", [torch.float, torch.half, torch.bfloat16])
@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_is_the_dense_one_rounded_once(device, name, dtype):
    a, b = (dense(device, 32, 32, seed=seed).to(dtype) for seed in (0, 1))
    expected = PRODUCTS[name](lambda x: x, a.cpu().double(), b.cpu().double()).to(dtype)
    assert_close(PRODUCTS[name](LAYOUTS["csr"], a, b).cpu(), expected)


def test_a_product_trains(device):
    def gradients(where):
        inputs = dense(where, 4, 4).to_sparse_csr(), dense(where, 4, 3, seed=1)
        loss = torch.sparse.mm(*(x.requires_grad_() for x in inputs)).square().sum()
        return [x.cpu() for x in torch.autograd.grad(loss, inputs)]

    assert_close(gradients(device), gradients("cpu"))


def test_values_are_a_view_and_a_buffer_moves_with_its_module(device):
    module = torch.nn.Module()
    module.register_buffer("graph", torch.eye(3).to_sparse_csr())
    graph = copy.copy(module).to(device).graph
    graph.values().mul_(2)
    assert_close(graph.to_dense(), 2 * torch.eye(3, device=device))


def test_what_cuda_lacks_is_refused(device):
    x = dense(device, 4, 4)
    with pytest.raises(NotImplementedError, match="CUDA has no kernel"):
        torch.sparse.mm(x.to_sparse_csr(), x, "amax")
    with pytest.raises(RuntimeError, match="same device"):
        x.to_sparse_csr() @ x.cpu()

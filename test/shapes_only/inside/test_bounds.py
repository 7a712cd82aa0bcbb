import pytest
import torch
import torch.nn.functional as F

from torch_ampdev import shapes_only


@pytest.fixture
def x(device):
    return torch.randn(4096, 1024, device=device)


@pytest.mark.parametrize(
    ("op", "function", "shape"),
    [
        ("nonzero", lambda x: x.nonzero(), (4096 * 1024, 2)),
        ("nonzero", lambda x: torch.where(x[:5, 0] > 0)[0], (5,)),
        ("index", lambda x: x[x[:, 0] > 0], (4096, 1024)),
        ("masked_select", lambda x: x.masked_select(x[0] > 0), (4096 * 1024,)),
        ("_unique2", lambda x: x.long().unique(), (4096 * 1024,)),
        ("unique_dim", lambda x: x.unique(dim=0), (4096, 1024)),
        ("bincount", lambda x: x[0].long().bincount(minlength=7), (7,)),
        ("repeat_interleave", lambda x: x.repeat_interleave(x[:, 0].long(), 0), (4096, 1024)),
    ],
)
def test_a_size_from_unknown_values_is_a_stated_bound(x, capsys, op, function, shape):
    assert [function(x).shape for _ in range(2)] == [shape] * 2
    (bound,) = shapes_only.bounds()
    assert (bound.op, bound.times) == (op, 2) and "test_bounds.py:" in bound.place
    assert capsys.readouterr().err.count(bound.taken) == 1


def test_a_size_from_known_values_is_exact(x, device):
    labels = torch.arange(4096, device=device) % 4
    assert x[labels == 1].shape == (1024, 1024)
    assert x.masked_select((labels > 0)[:, None]).shape == (3072 * 1024,)
    assert x.repeat_interleave(labels, 0).shape == (6144, 1024)
    assert labels.unique().tolist() == [0, 1, 2, 3]
    assert shapes_only.bounds() == []


def test_a_bound_has_a_gradient(x):
    x.requires_grad_()
    (x[x[:, 0] > 0].sum() + x.masked_select(x > 0).sum()).backward()
    assert x.grad.shape == x.shape


@pytest.mark.parametrize("chosen", [1, 2, 8])
def test_routing_reaches_every_expert_and_gives_one_the_most(x, device, chosen):
    experts = F.linear(x, torch.randn(16, 1024, device=device)).softmax(1).topk(chosen).indices
    assert shapes_only.bounds() == []
    loads = [len(x[(experts == expert).any(1)]) for expert in range(16)]
    assert sum(loads) == 4096 * chosen and min(loads) > 0
    assert max(loads) == (4096 if chosen > 1 else 4096 - 15)
    assert experts.flatten().bincount().tolist() == loads
    assert all("expert" in bound.taken for bound in shapes_only.bounds())
    assert len(shapes_only.bounds()) == 2

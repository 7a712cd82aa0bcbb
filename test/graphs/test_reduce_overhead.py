import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import torch_ampdev
from torch_ampdev import HazardWarning

pytestmark = pytest.mark.filterwarnings("error::torch_ampdev.HazardWarning")

IS_CUDA = torch_ampdev.device_type == "cuda"


@pytest.fixture(autouse=True)
def _fresh_trees():
    from torch._inductor import cudagraph_trees

    torch.compiler.reset()
    cudagraph_trees.reset_cudagraph_trees()  # Dynamo does so only if it has a graph in its cache.
    yield
    torch.compiler.reset()


@pytest.fixture
def replays(monkeypatch):
    seen, replay = [], torch.ampdev.CUDAGraph.replay
    monkeypatch.setattr(torch.ampdev.CUDAGraph, "replay", lambda graph: seen.append(replay(graph)))
    return seen


def reduce_overhead(function, **options):
    return torch.compile(function, mode="reduce-overhead", **options)


def assert_equal(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("follows_a_reset", [False, True])
def test_an_output_lasts_until_the_next_run(device, follows_a_reset):
    if follows_a_reset:
        # While a backward is awaited, no run would overwrite an output.
        reduce_overhead(lambda x: x * 3)(torch.ones(2, device=device, requires_grad=True))
        torch.compiler.reset()
    double, x = reduce_overhead(lambda x: x * 2), torch.ones(2, device=device)
    first, second = double(x), double(x + 1)
    assert second.tolist() == [4, 4]
    if IS_CUDA:
        with pytest.raises(RuntimeError, match="overwritten by a subsequent run"):
            first + 1
    else:
        with pytest.warns(HazardWarning, match="On a GPU that run has overwritten it"):
            assert (first + 1).tolist() == [3, 3]


def test_training_has_eager_s_bits(device, replays):
    def train(model, forward):
        torch.manual_seed(0)
        optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
        for _ in range(5):
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16):
                loss = forward(torch.randn(4, 8, device=device)).float().square().mean()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses, model.state_dict()

    layers = nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2)
    eager = nn.Sequential(*layers).to(device)
    model = copy.deepcopy(eager)
    assert_equal(train(model, reduce_overhead(model)), train(eager, eager))
    assert len(replays) == (8 if IS_CUDA else 0)


def test_a_new_branch_keeps_the_outputs_that_are_alive(device, replays):
    def branching(x):
        kept, dropped = x * 2, x * 3
        if dropped.sum() > 0:
            return kept + 1
        return (x + 5) * (x + 7) - kept

    compiled = reduce_overhead(branching)
    for sign in (1, 1, 1, -1, -1, -1, 1, -1):
        x = sign * torch.rand(300, device=device)
        assert_equal(compiled(x), branching(x))
    assert bool(replays) == IS_CUDA


def test_ops_that_wait_only_in_eager_are_graphed(device, replays):
    def fill(x, value):
        return x.masked_fill(x > 0.5, value) + torch.tensor([1.0, 2.0], device=device)

    compiled = reduce_overhead(fill)
    for _ in range(4):
        inputs = torch.rand(2, device=device), torch.rand((), device=device)
        assert_equal(compiled(*inputs), fill(*inputs))
    assert len(replays) == (3 if IS_CUDA else 0)


def test_a_static_input_may_come_back_at_the_same_address(device):
    compiled = reduce_overhead(lambda weight: weight * 2)
    for value in range(5):
        weight = nn.Parameter(torch.full((777,), float(value), device=device), requires_grad=False)
        assert compiled(weight).eq(2 * value).all()
        del weight


def test_a_condition_on_the_device_is_asked_each_time(device):
    compiled = reduce_overhead(lambda x: torch.cond(x.sum() > 0, lambda: x * 2, lambda: x * 3))
    for value in (1.0, 1.0, 1.0, -1.0):
        assert compiled(torch.full((), value, device=device)).item() == (2 if value > 0 else -3)


def test_each_size_gets_a_graph(device):
    compiled = reduce_overhead(lambda x: x.cumsum(0) / len(x), dynamic=True)
    for size in (3, 3, 3, 5, 5, 5, 3):
        x = torch.rand(size, device=device)
        assert_equal(compiled(x), x.cumsum(0) / size)


@pytest.mark.parametrize("function", [lambda x: x.add_(1) * 2, lambda x: x.add_(1).cpu() * 2])
def test_what_inductor_leaves_out_keeps_its_outputs(device, replays, function):
    compiled, x = reduce_overhead(function), torch.zeros((), device=device)
    assert [y.item() for y in [compiled(x) for _ in range(4)]] == [2, 4, 6, 8]
    assert not replays

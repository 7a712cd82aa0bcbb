import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from torch_ampdev import ampdev


def test_torchs_seed_reaches_every_device(device):
    torch.manual_seed(7)
    first, second = (torch.rand(4, device=f"{device}:{index}").tolist() for index in range(2))
    assert ampdev.initial_seed() == 7
    assert first == second != torch.rand(4, device=device).tolist()


def test_the_devices_seed_leaves_the_others_alone():
    before = torch.get_rng_state(), ampdev.get_rng_state(1)
    ampdev.manual_seed(5)
    assert ampdev.initial_seed() == 5
    assert torch.equal(torch.get_rng_state(), before[0])
    assert torch.equal(ampdev.get_rng_state(1), before[1])


def test_a_saved_state_replays(device):
    torch.rand(3, device=device)
    states = ampdev.get_rng_state_all()
    drawn = torch.randn(5, device=device)
    ampdev.seed_all()
    ampdev.set_rng_state_all(states)
    assert torch.equal(torch.randn(5, device=device), drawn)


def test_a_bad_state_is_refused_whole():
    before = ampdev.get_rng_state()
    with pytest.raises(RuntimeError, match="wrong size"):
        ampdev.set_rng_state(torch.get_rng_state())
    with pytest.raises(RuntimeError, match="multiple of 4"):
        ampdev.set_rng_state(torch.ones(16, dtype=torch.uint8))
    assert torch.equal(ampdev.get_rng_state(), before)


def test_generators_are_independent_and_can_be_copied(device):
    generator = torch.Generator(device).manual_seed(3)
    before = ampdev.get_rng_state()
    torch.rand(2, device=device, generator=generator)
    twins = generator, generator.clone_state(), copy.deepcopy(generator)
    assert len({torch.rand((), device=device, generator=twin).item() for twin in twins}) == 1
    assert torch.equal(ampdev.get_rng_state(), before)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_replays_dropout_and_autocast(device, use_reentrant):
    second = torch.device(device, 1)
    block = nn.Sequential(nn.Linear(16, 16), nn.Dropout(), nn.Linear(16, 16)).to(second)
    x = torch.randn(8, 16, device=second, requires_grad=True)

    def gradient(run):
        torch.manual_seed(1)
        x.grad = None
        with torch.autocast(device):
            y = run(x)
        y.square().sum().backward()
        return x.grad

    recomputed = gradient(lambda x: checkpoint(block, x, use_reentrant=use_reentrant))
    assert torch.equal(recomputed, gradient(block))


def test_a_graph_safe_state_is_shared_and_not_copied(device):
    generator, other = (torch.Generator(device).manual_seed(seed) for seed in (1, 2))
    original, copy = generator.graphsafe_get_state(), generator.clone_state()
    expected = torch.rand(5, device=device, generator=other.clone_state())
    generator.graphsafe_set_state(other)
    assert torch.equal(torch.rand(5, device=device, generator=generator), expected)
    assert other.get_offset() == generator.get_offset() > 0
    generator.graphsafe_set_state(original)
    torch.rand(5, device=device, generator=generator)
    assert (original.initial_seed(), original.get_offset(), copy.get_offset()) == (1, 4, 0)
    with pytest.raises(RuntimeError, match=f"Expected a {device} Generator"):
        generator.graphsafe_set_state(torch.Generator())

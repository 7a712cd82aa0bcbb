"""The samplers whose threads draw until they accept, at parameters that no recording has."""

import math

import numpy as np
import pytest
import torch
from philox_reference import Stream, philox, unit, unit_double
from support import thread_count
from torch import distributions

COUNT = 20_000


def assert_follows(samples, distribution):
    """The Kolmogorov distance from a distribution over the whole numbers, at the 0.1% level."""
    samples = samples.cpu().double().sort().values
    support = torch.arange(samples[-1] + 1, dtype=torch.float64)
    seen = torch.searchsorted(samples, support, right=True) / len(samples)
    distance = (seen - distribution.log_prob(support).exp().cumsum(0)).abs().max()
    assert distance < 1.95 / math.sqrt(len(samples))


@pytest.mark.parametrize("rate", [0.3, 63.9, 64, 500, 4000, 4001])
def test_each_poisson_method_has_the_distribution(device, rate):
    samples = torch.poisson(torch.full((COUNT,), float(rate), device=device))
    assert_follows(samples, distributions.Poisson(torch.tensor(rate, dtype=torch.float64)))


@pytest.mark.parametrize(("trials", "chance"), [(9, 0.5), (1000, 0.002), (1000, 0.3), (200, 0.9)])
def test_each_binomial_method_has_the_distribution(device, trials, chance):
    chances = torch.full((COUNT,), chance, device=device)
    samples = torch.binomial(torch.full_like(chances, trials), chances)
    assert_follows(samples, distributions.Binomial(trials, chances[0].cpu().double()))


def test_a_large_poisson_rate_rounds_one_normal_and_stops_at_32_bits(device):
    stream, rates = Stream(device), torch.logspace(4, 10, 300, dtype=torch.float64)
    words = philox(stream.seed, stream.reserve(20), range(300))
    radius = np.sqrt(-2 * np.log(unit_double(*words[:2])))
    normals = torch.from_numpy(radius * np.sin(2 * np.pi * unit_double(*words[2:])))
    expected = (rates + rates.sqrt() * normals).round().clamp(max=2**32 - 1)
    assert torch.equal(torch.poisson(rates.to(device)).cpu(), expected)
    assert stream.is_in_step()


def test_a_small_poisson_rate_counts_its_own_threads_factors(device):
    stream, rates = Stream(device), torch.linspace(0, 5, 200)
    first = stream.reserve(20)
    words = np.concatenate([philox(stream.seed, first + step, range(200)) for step in range(8)])
    waits = torch.from_numpy(unit(words)).double().log().neg().cumsum(0)
    assert torch.equal(torch.poisson(rates.to(device)).cpu(), (waits < rates).sum(0).float())


SAMPLERS = {
    "poisson": lambda x: torch.poisson(100 * x),
    "binomial": lambda x: torch.binomial(torch.full_like(x, 60), x),
    "gamma": torch._standard_gamma,
    "dirichlet": torch._sample_dirichlet,
    "rrelu": lambda x: torch.rrelu(x - 0.5, training=True),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_values_depend_on_neither_strides_nor_threads(device, name):
    parameters = torch.rand(70, 60, device=device).t()
    torch.manual_seed(1)
    with thread_count(1):
        expected = SAMPLERS[name](parameters.contiguous())
    torch.manual_seed(1)
    with thread_count(3):
        assert torch.equal(SAMPLERS[name](parameters), expected)


def test_odd_parameters_end(device):
    odd = torch.tensor([math.nan, math.inf, 0], device=device)
    assert torch.binomial(odd, torch.full_like(odd, 0.5)).isnan().tolist() == [True, True, False]
    assert torch._standard_gamma(odd).isfinite().tolist() == [False, False, True]
    assert torch.poisson(odd[:0]).shape == (0,)


def test_rrelu_draws_for_every_element_and_keeps_the_slopes_for_backward(device):
    stream, x = Stream(device), torch.randn(40, 30)
    slopes = torch.where(x > 0, 1, (0.25 + 0.5 * stream.units(1200).double()).float().view(40, 30))
    on_device = x.to(device).requires_grad_()
    y = torch.rrelu(on_device, 0.25, 0.75, training=True)
    y.sum().backward()
    assert torch.equal(y.detach().cpu(), x * slopes)
    assert torch.equal(on_device.grad.cpu(), slopes)
    assert stream.is_in_step()

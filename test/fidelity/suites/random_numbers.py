"""Every seeded op: its values, and the generator's offset after it."""

from functools import partial

import torch
import torch.nn.functional as F
from fidelity.kit import BF16, F16, F32, F64, add, data, short
from torch import distributions as D


def seeded(draw, *arguments):
    torch.manual_seed(1234)
    torch.rand(3, device="cuda")  # So that the offset is not zero.
    return {"values": draw(*arguments), "offset": torch.cuda.default_generators[0].get_offset()}


def empty(count, dtype):
    return torch.empty(count, dtype=dtype, device="cuda")


def chances(count, dtype):
    return ((torch.arange(count) % 61 + 1) / 64).to("cuda", dtype)


FLOATING = {
    "rand": lambda n, t: torch.rand(n, dtype=t, device="cuda"),
    "randn": lambda n, t: torch.randn(n, dtype=t, device="cuda"),
    "uniform": lambda n, t: empty(n, t).uniform_(-0.3, 1.7),
    "normal": lambda n, t: empty(n, t).normal_(0.5, 0.02),
    "normal_of_tensors": lambda n, t: torch.normal(chances(n, t), chances(n, t)),
    "trunc_normal": lambda n, t: torch.nn.init.trunc_normal_(empty(n, t), std=0.5, a=-1, b=1),
    "log_normal": lambda n, t: empty(n, t).log_normal_(0, 0.5),
    "exponential": lambda n, t: empty(n, t).exponential_(2),
    "cauchy": lambda n, t: empty(n, t).cauchy_(),
    "geometric": lambda n, t: empty(n, t).geometric_(0.3),
    "random": lambda n, t: empty(n, t).random_(),
    "bernoulli": lambda n, t: empty(n, t).bernoulli_(0.3),
    "bernoulli_of_tensor": lambda n, t: torch.bernoulli(chances(n, t)),
    "dropout": lambda n, t: F.dropout(chances(n, t), 0.1),
    "dropout_in_place": lambda n, t: F.dropout(chances(n, t), 0.1, inplace=True),
    "dropout_unaligned": lambda n, t: F.dropout(chances(n + 1, t)[1:], 0.4),
    "dropout_with_gaps": lambda n, t: F.dropout(chances(2 * n, t)[::2], 0.4),
    "dropout_transposed": lambda n, t: F.dropout(chances(2 * n, t).view(2, n).t(), 0.4),
    "dropout1d": lambda n, t: F.dropout1d(chances(2 * n, t).view(1, n, 2), 0.4),
    "alpha_dropout": lambda n, t: F.alpha_dropout(chances(n, t), 0.2, True),
    "rrelu": lambda n, t: F.rrelu(-chances(n, t), training=True),
    "gumbel_softmax": lambda n, t: F.gumbel_softmax(chances(4 * n, t).view(n, 4)),
    "poisson": lambda n, t: torch.poisson(chances(n, t) * 30),
    "binomial": lambda n, t: torch.binomial(torch.full_like(chances(n, t), 50), chances(n, t)),
    "gamma": lambda n, t: torch._standard_gamma(chances(n, t) * 3),
    "beta": lambda n, t: D.Beta(chances(n, t), chances(n, t) + 1).sample(),
    "multinomial_one": lambda n, t: torch.multinomial(chances(3 * n, t).view(3, n), 1),
    "multinomial_distinct": lambda n, t: torch.multinomial(chances(n, t), 5),
    "multinomial_replaced": lambda n, t: torch.multinomial(chances(2 * n, t).view(2, n), 40, True),
    "randn_like_transposed": lambda n, t: torch.randn_like(empty(2 * n, t).view(2, n).t()),
    "uniform_with_gaps": lambda n, t: empty(2 * n, t)[::2].uniform_(),
}
INTEGRAL = {
    "randint": lambda n, t: torch.randint(3, 100, (n,), dtype=t, device="cuda"),
    "randint_wide": lambda n, t: torch.randint(0, torch.iinfo(t).max, (n,), dtype=t, device="cuda"),
    "randint_2_to_28": lambda n, t: torch.randint(
        0, min(2**28 + 5, torch.iinfo(t).max), (n,), dtype=t, device="cuda"
    ),
    "random": lambda n, t: empty(n, t).random_(),
    "bernoulli": lambda n, t: empty(n, t).bernoulli_(0.3),
    "randperm": lambda n, t: torch.randperm(n, device="cuda").to(t),
}
for draws, dtypes in (
    (FLOATING, (F32, F16, BF16, F64)),
    (INTEGRAL, (torch.int64, torch.int32, torch.uint8)),
):
    for name, draw in draws.items():
        for dtype in dtypes:
            for count in (
                7,
                1000,
                4102,
                2_500_000,
            ):  # The last is past one round of the card's threads.
                add(f"{name}-{short(dtype)}-{count}", partial(seeded, draw, count, dtype), keep=48)


def attention_mask(backend, batch, heads, length, dtype):
    """With equal scores and an identity for values, the result's zeros are the dropped places."""
    from torch.nn.attention import SDPBackend, sdpa_kernel

    zeros = torch.zeros(batch, heads, length, 128, dtype=dtype, device="cuda")
    identity = torch.eye(length, 128, dtype=dtype, device="cuda").expand_as(zeros).contiguous()
    if backend is None:
        return (
            F.scaled_dot_product_attention(zeros, zeros, identity, dropout_p=0.25)[..., :length]
            != 0
        )
    with sdpa_kernel(getattr(SDPBackend, backend)):
        return (
            F.scaled_dot_product_attention(zeros, zeros, identity, dropout_p=0.25)[..., :length]
            != 0
        )


for backend in (None, "MATH", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"):
    for shape in ((1, 1, 16), (2, 3, 40), (2, 2, 128)):
        for dtype in (F16, F32):
            add(
                f"attention_dropout-{backend}-{shape}-{short(dtype)}",
                partial(seeded, attention_mask, backend, *shape, dtype),
                keep=2**16,
            )


def thresholds(backend, seed, offset, batch, heads, queries, keys):
    """Each place's random number, to 6 bits: at how many of 63 rates it is kept."""
    from torch.nn.attention import SDPBackend, sdpa_kernel

    query, key = (
        torch.zeros(batch, heads, length, 128, dtype=F16, device="cuda")
        for length in (queries, keys)
    )
    identity, kept = torch.eye(keys, 128, dtype=F16, device="cuda").expand_as(key).contiguous(), 0
    for rate in range(1, 64):
        torch.cuda.default_generators[0].manual_seed(seed).set_offset(offset)
        with sdpa_kernel(getattr(SDPBackend, backend)):
            kept += (
                F.scaled_dot_product_attention(query, key, identity, dropout_p=rate / 64)[
                    ..., :keys
                ]
                != 0
            )
    return kept.byte()


for backend in ("FLASH_ATTENTION", "CUDNN_ATTENTION"):
    for call in (
        (0, 0, 1, 1, 64, 64),
        (0, 4, 1, 1, 32, 32),
        (0, 0, 2, 2, 24, 40),
        (7, 1000, 1, 1, 160, 128),
    ):
        add(
            f"attention_dropout_thresholds-{backend}-{call}",
            partial(thresholds, backend, *call),
            keep=2**16,
        )

OTHERS = {
    "complex_randn": lambda: torch.randn(9, dtype=torch.complex64, device="cuda"),
    "linear_init": lambda: list(torch.nn.Linear(33, 7, device="cuda").parameters()),
    "embedding_init": lambda: torch.nn.Embedding(33, 7, device="cuda").weight,
    "orthogonal_init": lambda: torch.nn.init.orthogonal_(empty(64, F32).view(8, 8)),
    "categorical": lambda: D.Categorical(logits=data(5, 11)).sample((3,)),
    "dirichlet": lambda: D.Dirichlet(chances(6, F32)).sample((4,)),
    "own_generator": lambda: torch.randn(
        6, device="cuda", generator=torch.Generator("cuda").manual_seed(2**63 + 5)
    ),
    "state": lambda: torch.cuda.get_rng_state(),
}
for name, draw in OTHERS.items():
    add(name, partial(seeded, draw))

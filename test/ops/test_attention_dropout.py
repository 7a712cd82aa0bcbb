"""Each backend's dropout mask, against its rule in numpy."""

import numpy as np
import pytest
import torch
from philox_reference import Stream, philox, unit
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as attend
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

RATE = 5 / 16


def pieces(words, dtype, place):
    """The piece at `place` of each draw's 128 bits."""
    draws = np.ascontiguousarray(np.moveaxis(words, 0, -1), np.uint32).view(dtype)
    return np.take_along_axis(draws, place[..., None], -1)[..., 0]


def kept_by_efficient(stream, heads, queries, keys):
    count = heads * queries * keys
    words = philox(stream.seed, stream.reserve(count) + np.arange(count // 4), 0).T
    return unit(words) > np.float32(RATE)


def kept_by_flash(stream, heads, queries, keys):
    head, row, key = np.indices((heads, queries, keys))
    counter = 4 * stream.reserve(32 * heads) + 32 * head + row % 8 * 4 + key % 8 // 2
    words = philox(stream.seed, counter, row // 16 + (key // 32 << 32), rounds=7)
    return (
        pieces(words, np.uint8, key % 2 + row // 8 % 2 * 2 + key // 8 % 4 * 4) <= 255 - 255 * RATE
    )


def kept_by_cudnn(stream, heads, queries, keys):
    head, row, key = np.indices((heads, queries, keys))
    counter = stream.reserve(head.size) + 8 * head + key % 8
    words = philox(stream.seed, counter, row // 16 + key // 16 * -(-queries // 16), rounds=7)
    place = row % 2 + key // 8 % 2 * 2 + row // 8 % 2 * 4
    return pieces(words, np.uint16, place) <= 65536 * (1 - RATE)


RULES = {
    SDPBackend.EFFICIENT_ATTENTION: kept_by_efficient,
    SDPBackend.FLASH_ATTENTION: kept_by_flash,
    SDPBackend.CUDNN_ATTENTION: kept_by_cudnn,
}
each_backend = pytest.mark.parametrize("backend", RULES, ids=lambda backend: backend.name)


def inputs(device, queries=9, keys=9, key_heads=2):
    shapes = (2, queries), (key_heads, keys), (key_heads, keys)
    return [torch.randn(2, *shape, 8).to(device, torch.half).requires_grad_() for shape in shapes]


def with_gradients(output, tensors):
    return [x.cpu().double() for x in (output, *torch.autograd.grad(output.sin().sum(), tensors))]


@each_backend
@pytest.mark.parametrize(
    ("queries", "keys", "is_causal"), [(9, 9, False), (53, 261, False), (150, 150, True)]
)
def test_both_passes_use_the_backends_mask(device, isa, backend, queries, keys, is_causal):
    tensors = inputs(device, queries, keys)
    torch.rand(1, device=device)
    stream = Stream(device)
    kept = torch.from_numpy(RULES[backend](stream, 4, queries, keys)).reshape(2, 2, queries, keys)
    with sdpa_kernel(backend):
        actual = attend(*tensors, dropout_p=RATE, is_causal=is_causal)
    assert stream.is_in_step()
    query, key, value = (tensor.cpu().double() for tensor in tensors)
    scores = query @ key.mT / 8**0.5
    if is_causal:
        scores = scores + torch.full((queries, keys), -torch.inf).triu(1)
    expected = (scores.softmax(3) * kept / (1 - RATE)) @ value
    torch.testing.assert_close(
        with_gradients(actual, tensors), with_gradients(expected, tensors), rtol=2e-3, atol=2e-3
    )


@pytest.mark.parametrize("backend", [SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION])
def test_grouped_heads_drop_as_repeated_ones_do(device, backend):
    query, *shared = inputs(device, key_heads=1)

    def run(key, value):
        torch.manual_seed(1)
        with sdpa_kernel(backend):
            return attend(query, key, value, dropout_p=RATE, enable_gqa=True)

    assert torch.equal(run(*shared), run(*(x.repeat_interleave(2, 1) for x in shared)))


@pytest.mark.filterwarnings("ignore:.*nested.tensor")
def test_flash_attention_drops_in_packed_sequences_as_in_a_batch(device):
    x = inputs(device)[0].detach()

    def run(x):
        torch.manual_seed(1)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            output = attend(x, x, x, dropout_p=RATE)
        return output.unbind(), torch.rand(1, device=device)

    nested = torch.nested.nested_tensor(list(x.transpose(1, 2))).transpose(1, 2)
    torch.testing.assert_close(run(nested), run(x), rtol=0, atol=0)


def test_the_flop_counter_counts_a_call_with_dropout(device):
    tensors = inputs(device, key_heads=2 if device == "cuda" else 1)
    with FlopCounterMode(display=False) as counter:
        attend(*tensors, dropout_p=RATE, enable_gqa=True).sum().backward()
    assert counter.get_total_flops() == 7 * 2 * (4 * 9 * 9 * 8)


def test_dropping_everything_gives_zeros(device):
    tensors = inputs(device)
    assert not any(x.any() for x in with_gradients(attend(*tensors, dropout_p=1.0), tensors))


@each_backend
@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing_replays_dropout(device, backend, use_reentrant):
    def gradients(wrap):
        torch.manual_seed(1)
        tensors = inputs(device)
        with sdpa_kernel(backend):
            wrap(lambda *x: attend(*x, dropout_p=RATE).square(), *tensors).sum().backward()
        return [tensor.grad for tensor in tensors]

    plain = gradients(lambda function, *x: function(*x))
    again = gradients(lambda *x: checkpoint(*x, use_reentrant=use_reentrant))
    assert all(gradient.any() for gradient in plain)
    torch.testing.assert_close(again, plain, rtol=0, atol=0)

import functools

import pytest
import torch
from attention_reference import assert_close_with_gradients, attention
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention
from torch.testing import assert_close

from torch_ampdev import ampdev

compiled = functools.partial(torch.compile, fullgraph=True, dynamic=False)


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()


def random(device, *shapes, dtype=torch.half):
    return [torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]


def test_it_trains_with_a_learnt_bias_a_window_and_grouped_heads(device):
    inputs = random(device, (2, 4, 200, 16), (1, 2, 150, 16), (1, 2, 150, 32))
    (slopes,) = random(device, 4, dtype=torch.float)
    window = create_block_mask(  # The last queries see no key.
        lambda b, h, i, j: (i >= j) & (i - j <= 40), 2, None, 200, 150, device
    )
    actual = compiled(flex_attention)(
        *inputs, lambda s, b, h, i, j: s + slopes[h] * (j - i) / 64, window, enable_gqa=True
    )
    bias = slopes.cpu()[:, None, None] * (torch.arange(150) - torch.arange(200)[:, None]) / 64
    expected = attention(*inputs, bias, before=40, after=0)
    assert_close_with_gradients([actual], [expected], [*inputs, slopes], 1e-2)


def test_the_lists_of_blocks_outrank_the_masks_function(device):
    """Query block 0 has key block 1 in full. Block 1 has block 0, where the function decides."""
    q, k, v = inputs = random(device, *[(1, 1, 256, 16)] * 3)
    counts, indices = (
        torch.tensor(x, dtype=torch.int32, device=device)[None, None]
        for x in ([0, 1], [[1, 0], [0, 1]])
    )
    mask = BlockMask.from_kv_blocks(
        counts, indices, 1 - counts, indices, mask_mod=lambda b, h, i, j: j < 5
    )
    expected = [
        attention(q[:, :, :128], k[:, :, 128:], v[:, :, 128:]),
        attention(q[:, :, 128:], k[:, :, :5], v[:, :, :5]),
    ]
    actual = compiled(flex_attention)(*inputs, block_mask=mask)
    assert_close_with_gradients(actual.split(128, 2), expected, inputs, 1e-2)


@pytest.mark.filterwarnings("ignore:.*(flex_attention called without|return_lse)")
@pytest.mark.parametrize("wrap", [compiled, lambda f: f], ids=["compiled", "eager"])
def test_it_honours_autocast_and_gives_log_sums_and_the_querys_layout(device, wrap):
    x = torch.randn(2, 20, 2, 16, device=device).transpose(1, 2)
    with torch.autocast(device):
        output, log_sums = wrap(flex_attention)(x, x, x, return_lse=True)
    assert (output.dtype, output.stride()) == (torch.half, x.stride())
    rounded = x.half().float()
    assert_close(log_sums, (rounded @ rounded.mT / 4).logsumexp(-1))


def test_memory_is_linear_in_the_length(device):
    def peak(length):
        (x,) = random(device, (1, 8, length, 16))
        ampdev.reset_peak_memory_stats()
        # Not the allocated bytes, which depend on what blocks earlier tests left in the cache.
        before = ampdev.memory_stats()["requested_bytes.all.current"]
        with torch.autograd.set_multithreading_enabled(False):
            compiled(flex_attention)(x, x, x).sum().backward()
        return ampdev.memory_stats()["requested_bytes.all.peak"] - before

    scores = 8 * 1024**2 * 4
    assert peak(1024) < min(2.2 * peak(512), scores / 2)


def test_narrow_heads_are_refused_as_by_inductor(device):
    with pytest.raises(NotImplementedError, match="must be at least 16"):
        compiled(flex_attention)(*random(device, *[(1, 1, 4, 8)] * 3))

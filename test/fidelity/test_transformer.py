"""Attention modules in evaluation, where torch has a fused path that autocast must switch off."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:.*nested.tensor")

PADDING = torch.arange(5) >= torch.tensor([[5], [3], [2]])
CAUSAL = torch.ones(5, 5, dtype=torch.bool).triu(1)
MASKS = {
    "none": (None, None),
    "padding": (None, PADDING),
    "causal": (CAUSAL, None),
    "both": (CAUSAL, PADDING),
}


def masks_on(device, name):
    return [mask if mask is None else mask.to(device) for mask in MASKS[name]]


def encoder(mask_check=True, **options):
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True, **options)
    return nn.TransformerEncoder(layer, 2, mask_check=mask_check).eval()


def evaluated_and_trained(module, device, call):
    """With no dropout, training mode is the ordinary path to the same result."""
    with torch.no_grad(), torch.autocast(device):
        return call(module.to(device).eval()), call(module.train())


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("need_weights", [True, False])
def test_attention_honours_autocast(device, mask, need_weights):
    x = torch.randn(3, 5, 8).to(device)
    causal, padding = masks_on(device, mask)
    actual, expected = evaluated_and_trained(
        nn.MultiheadAttention(8, 2, batch_first=True),
        device,
        lambda attention: attention(x, x, x, padding, need_weights, causal),
    )
    assert actual[0].dtype == torch.float16
    assert_close(actual, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}], ids=str)
def test_encoder_honours_autocast(device, mask, dtype, options):
    x = torch.randn(3, 5, 8).to(device, dtype)
    actual, expected = evaluated_and_trained(
        encoder(**options), device, lambda module: module(x, *masks_on(device, mask))
    )
    assert_close(actual, expected, rtol=0, atol=4e-3)


def test_encoder_overflows_under_autocast(device):
    module = encoder()
    module.layers[0].linear1.bias.data.fill_(1e5)
    x = torch.randn(3, 5, 8).to(device)
    actual, _ = evaluated_and_trained(module, device, lambda module: module(x))
    assert actual.isnan().all()


def test_encoder_without_its_mask_check_honours_autocast(device):
    x, padding = torch.randn(3, 5, 8).to(device), PADDING.to(device)
    actual, expected = evaluated_and_trained(
        encoder(mask_check=False), device, lambda module: module(x, None, padding)
    )
    assert_close(actual[~padding], expected[~padding], rtol=0, atol=4e-3)


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("hooked", [False, True])
@torch.no_grad()
def test_encoder_outside_autocast_matches_the_cpu(device, mask, dtype, hooked):
    module, x = encoder(), torch.randn(3, 5, 8)
    if hooked:  # The layers then take a nested batch through their own modules.
        module.layers[0].register_forward_hook(lambda *_: None)
    actual = copy.deepcopy(module).to(device, dtype)(x.to(device, dtype), *masks_on(device, mask))
    expected = module(x, *MASKS[mask]).to(dtype)
    assert_close(actual.cpu(), expected, rtol=0, atol=1e-2 if dtype == torch.float16 else 1e-5)


@pytest.mark.parametrize("padding", [None, PADDING], ids=["dense", "nested"])
@pytest.mark.parametrize(("width", "is_fused"), [(32, True), (64, True), (6, False)])
@torch.no_grad()
def test_scores_past_fp16s_range_stay_finite_in_a_fused_kernel(device, width, is_fused, padding):
    layer = nn.TransformerEncoderLayer(2 * width, 2, 8, batch_first=True)
    module, x = nn.TransformerEncoder(layer, 1).eval().half(), torch.randn(3, 5, 2 * width).half()
    expected = copy.deepcopy(module).double()(x.double() * 512, None, padding)
    actual = module.to(device)(
        x.to(device) * 512, None, padding if padding is None else padding.to(device)
    )
    if is_fused:
        assert_close(actual.cpu().double(), expected, rtol=0, atol=2e-2)
    else:
        assert actual.isnan().any()


@pytest.mark.parametrize("need_weights", [False, True])
@torch.no_grad()
def test_attention_is_fused_only_if_its_weights_are_not_wanted(device, need_weights):
    attention = nn.MultiheadAttention(64, 2, batch_first=True).eval().to(device, torch.half)
    x = torch.randn(2, 8, 64).to(device, torch.half) * 512
    assert attention(x, x, x, need_weights=need_weights)[0].isnan().any() == need_weights

"""The fused attention kernel against float64."""

import math
import random

import pytest
import torch
from support import thread_count
from torch.nn import functional as F

# The result is rounded once. Gradients also see the rounding of the saved output.
TOLERANCES = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


def reference(query, key, value, attn_mask=None, is_causal=False, scale=None, enable_gqa=True):
    key, value = (x.repeat_interleave(query.size(1) // x.size(1), 1) for x in (key, value))
    scores = query @ key.mT * (query.size(3) ** -0.5 if scale is None else scale)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scores = scores.masked_fill(~attn_mask, -math.inf)
    elif attn_mask is not None:
        scores = scores + attn_mask
    if is_causal:
        scores = scores.masked_fill(torch.ones(scores.shape[2:]).triu(1).bool(), -math.inf)
    is_hidden = scores.isneginf().all(3, keepdim=True)
    return scores.masked_fill(is_hidden, 0).softmax(3).masked_fill(is_hidden, 0) @ value


def moved(tensor, device):
    target = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
    return target.copy_(tensor.detach()).requires_grad_(tensor.requires_grad)


def results(attend, tensors, upstream, **options):
    output = attend(*tensors, enable_gqa=True, **options)
    wanted = [tensor for tensor in tensors if tensor.requires_grad]
    return output, *torch.autograd.grad(output, wanted, upstream.to(output))


def check(device, *tensors, **options):
    query, _, value = tensors[:3]
    upstream = torch.randn(*query.shape[:3], value.size(3)).to(query.dtype)
    on_device = [moved(tensor, device) for tensor in tensors]
    actual = results(F.scaled_dot_product_attention, on_device, upstream, **options)
    assert "ScaledDotProduct" in actual[0].grad_fn.name()
    wide = [tensor.double() if tensor.is_floating_point() else tensor for tensor in tensors]
    tolerance = TOLERANCES[query.dtype]
    for ours, exact in zip(actual, results(reference, wide, upstream, **options), strict=True):
        size = max(exact.abs().max().item(), 1)
        torch.testing.assert_close(ours.cpu().double(), exact, rtol=0, atol=tolerance * size)
    return actual


def inputs(queries, keys, dtype=torch.float32, width=16, value_width=None, heads=(2, 2), batch=2):
    shapes = [(heads[0], queries, width), (heads[1], keys, width)]
    shapes.append((heads[1], keys, value_width or width))
    return [torch.randn(batch, *shape, dtype=dtype, requires_grad=True) for shape in shapes]


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_random_shapes_match_float64(device, isa, dtype):
    choose = random.Random(0).choice
    for _ in range(30):
        tensors = inputs(
            choose([1, 2, 3, 5, 23, 25, 47, 49, 130]),
            choose([1, 7, 16, 17, 127, 128, 129, 260]),
            dtype,
            choose([1, 5, 16, 24, 64, 80]),
            choose([None, None, 3, 32, 144]),
            choose([(1, 1), (2, 2), (3, 1), (4, 2)]),
            choose([1, 2]),
        )
        check(device, *tensors, is_causal=choose([False, True]), scale=choose([None, 0.1, -0.2]))


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize(("queries", "heads"), [(1, (1, 1)), (2, (6, 2))])
def test_decoding_over_many_keys(device, isa, dtype, queries, heads):
    tensors = inputs(queries, 3301, dtype, heads=heads)
    check(device, *tensors)
    # Whole ranges of keys are hidden, and for the last query all of them.
    is_seen = torch.rand(2, 1, queries, 3301) < 0.5
    is_seen[0, ..., :2500] = is_seen[1, :, -1] = False
    check(device, *tensors, is_seen)
    with thread_count(1):
        alone = F.scaled_dot_product_attention(*(t.to(device) for t in tensors), enable_gqa=True)
    with thread_count(3):
        assert torch.equal(check(device, *tensors)[0], alone)


@pytest.mark.parametrize("width", [16, 48, 64, 144])
@pytest.mark.parametrize("heads", [(2, 2), (3, 1), (8, 2)], ids=str)
def test_decoding_one_token(device, isa, heads, width):
    mask = torch.rand(2, 1, 1, 261) < 0.8
    check(device, *inputs(1, 261, torch.float16, width, heads=heads), mask)


@pytest.mark.parametrize("order", [(0, 2, 1, 3), (0, 1, 3, 2), (3, 2, 1, 0)], ids=str)
@pytest.mark.parametrize("step", [1, 2])
def test_any_strides(device, order, step):
    def restrided(tensor):
        spread = tensor.detach().permute(order).repeat_interleave(step, 3)
        return spread[..., ::step].permute(order).requires_grad_()

    tensors = [*inputs(50, 131, torch.float16), torch.randn(2, 2, 50, 131).half()]
    check(device, *map(restrided, tensors))


@pytest.mark.parametrize("heads", [(2, 2), (2, 1)], ids=["plain", "grouped"])
@pytest.mark.parametrize("kind", ["boolean", "additive", "learned"])
@pytest.mark.parametrize(
    "shape", [(50, 131), (2, 1, 1, 131), (1, 2, 50, 131), (2, 50, 131), (50, 1), (131,)], ids=str
)
def test_masks_broadcast(device, shape, kind, heads):
    mask = torch.randn(shape, requires_grad=kind == "learned")
    check(device, *inputs(50, 131, heads=heads), mask > -0.5 if kind == "boolean" else mask)


def test_a_learned_mask_combines_with_causality(device):
    tensors = *inputs(150, 140), torch.randn(150, 140, requires_grad=True)
    if torch.__version__ < "2.14":
        check(device, *tensors, is_causal=True)
        return
    with pytest.raises(RuntimeError, match="attn_mask should not be set"):  # On every device.
        check(device, *tensors, is_causal=True)


def test_a_mask_may_be_all_that_needs_a_gradient(device):
    frozen = [tensor.detach() for tensor in inputs(9, 20)]
    check(device, *frozen, torch.randn(9, 20, requires_grad=True))


def test_a_fully_masked_row_gives_zeros(device, isa):
    mask = torch.ones(4, 300, dtype=torch.bool)
    mask[1] = mask[2, :256] = False
    output, of_query, *_ = check(device, *inputs(4, 300, torch.float16), mask)
    assert not output[:, :, 1].any()
    assert not of_query[:, :, 1].any()


def test_a_row_masked_by_the_lowest_float_attends_evenly(device):
    mask = torch.zeros(4, 24)
    mask[1] = torch.finfo().min
    check(device, *inputs(4, 24), mask)


def test_scores_beyond_fp16_do_not_overflow(device):
    query, key, value = (tensor.detach() for tensor in inputs(8, 200, torch.float16))
    tensors = query * 300, key * 300, value
    output = F.scaled_dot_product_attention(*(tensor.to(device) for tensor in tensors))
    torch.testing.assert_close(output.cpu(), reference(*(t.double() for t in tensors)).half())


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_non_finite_query_spoils_its_own_row_only(device, isa, bad):
    query, key, value = (tensor.detach().to(device) for tensor in inputs(8, 200))
    query[0, 0, 3, 0] = bad
    is_nan = F.scaled_dot_product_attention(query, key, value).isnan()
    assert is_nan[0, 0, 3].all()
    assert is_nan.sum() == 16


def test_an_overflowed_gradient_reaches_every_input(device):
    tensors = [moved(tensor, device) for tensor in inputs(8, 20, torch.float16)]
    upstream = torch.zeros(2, 2, 8, 16)
    upstream[0, 0, 0, 0] = math.inf
    _, *gradients = results(F.scaled_dot_product_attention, tensors, upstream)
    assert not any(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(("heads", "dropout"), [((1, 1), 0.2), ((3, 1), 0), ((3, 3), 0.2)], ids=str)
def test_the_bits_do_not_depend_on_the_threads(device, heads, dropout, is_causal):
    tensors = [moved(tensor, device) for tensor in inputs(410, 300, heads=heads, batch=1)]
    upstream = torch.randn(tensors[0].shape)

    def run(threads):
        torch.manual_seed(0)
        options = {"is_causal": is_causal, "dropout_p": dropout}
        with thread_count(threads), torch.autograd.set_multithreading_enabled(False):
            return results(F.scaled_dot_product_attention, tensors, upstream, **options)

    for threads in (2, 5):
        torch.testing.assert_close(run(threads), run(1), rtol=0, atol=0)

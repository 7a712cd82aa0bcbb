"""The ops and functions through which libraries pick one of CUDA's attention kernels themselves."""

import itertools

import pytest
import torch
from attention_reference import assert_close_with_gradients, attention
from support import refused_on_a_gpu
from torch._subclasses import FakeTensorMode
from torch.backends import cuda
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from torch_ampdev import ampdev

aten = torch.ops.aten
QUERY_STARTS, KEY_STARTS = [0, 3, 3, 12, 14], [0, 5, 7, 16, 16]


def random(device, *shapes):
    return [torch.randn(shape).to(device, torch.half).requires_grad_() for shape in shapes]


def starts_on(device):
    return [torch.tensor(x, dtype=torch.int32, device=device) for x in (QUERY_STARTS, KEY_STARTS)]


def swapped(*tensors):
    return [tensor.transpose(-3, -2) for tensor in tensors]


def flash(q, k, v, dropout=0.0, causal=False, starts=(None, None), **window):
    results = aten._flash_attention_forward(
        *swapped(q, k, v), *starts, 9, 9, dropout, causal, False, **window
    )
    return results[0].transpose(-3, -2), *results[1:]


def efficient(q, k, v, dropout=0.0, mask_type=0, starts=(None, None), bias=None, **window):
    inputs = [x if x.dim() == 4 else x[None] for x in swapped(q, k, v)]
    results = aten._efficient_attention_forward(
        *inputs, bias, *starts, 9, 9, dropout, mask_type, True, **window
    )
    return results[0].transpose(1, 2).view(q.shape), *results[1:]


def cudnn(q, k, v, dropout=0.0, causal=False, starts=None):
    if not starts:
        return aten._scaled_dot_product_cudnn_attention(q, k, v, None, True, dropout, causal)
    results = aten._cudnn_attention_forward(
        *swapped(q, k, v), None, *starts, 9, 9, True, dropout, causal
    )
    return results[0].transpose(0, 1), *results[1:]


def public_flash(q, k, v, dropout=0.0, causal=False):
    return aten._scaled_dot_product_flash_attention(q, k, v, dropout, causal)


FROM_END = {"after": 0, "ends_align": True}
WINDOWS = [
    (flash, {}, {}),
    (flash, {"causal": True}, FROM_END),
    (
        flash,
        {"window_size_left": 2, "window_size_right": 1},
        {"before": 2, "after": 1, "ends_align": True},
    ),
    (efficient, {"mask_type": 1}, {"after": 0}),
    (efficient, {"mask_type": 2}, FROM_END),
    (efficient, {"mask_type": 1, "window_size": 3}, {"before": 2, "after": 0}),
    (cudnn, {"causal": True}, {"after": 0}),
]


@pytest.mark.parametrize("keys", [4, 9])
@pytest.mark.parametrize(
    ("op", "options", "window"), [*WINDOWS, (public_flash, {"causal": True}, FROM_END)]
)
def test_a_batch_matches_the_formula(device, op, options, window, keys):
    inputs = random(device, (2, 4, 6, 8), (2, 2, keys, 8), (2, 2, keys, 8))
    assert_close_with_gradients(op(*inputs, **options)[:1], [attention(*inputs, **window)], inputs)


@pytest.mark.parametrize(("op", "options", "window"), WINDOWS)
def test_packed_sequences_match_the_formula_even_if_some_are_empty(device, op, options, window):
    inputs = q, k, v = random(device, (2, 14, 8), (2, 16, 8), (2, 16, 8))
    spans = [[slice(*x) for x in itertools.pairwise(s)] for s in (QUERY_STARTS, KEY_STARTS)]
    expected = [attention(q[:, i], k[:, j], v[:, j], **window) for i, j in zip(*spans, strict=True)]
    actual = op(*inputs, starts=starts_on(device), **options)
    assert_close_with_gradients(actual[:1], [torch.cat(expected, 1)], inputs)


def test_a_bias_gets_its_gradient(device):
    *inputs, bias = random(device, *[(2, 2, 6, 8)] * 3, (2, 2, 6, 6))
    actual = efficient(*inputs, mask_type=1, bias=bias)[:1]
    assert_close_with_gradients(actual, [attention(*inputs, bias, after=0)], [*inputs, bias])


@pytest.mark.parametrize("op", [flash, efficient, cudnn])
@pytest.mark.parametrize("is_packed", [False, True])
def test_backward_drops_what_forward_dropped(device, op, is_packed):
    """With the identity for values, the output is the weights, which the values' gradient sums."""
    lead, options = ((), {"starts": starts_on(device)}) if is_packed else ((1,), {})
    q, k = random(device, (*lead, 2, 14, 16), (*lead, 2, 16, 16))
    v = torch.eye(16).repeat(*lead, 2, 1, 1).to(q).requires_grad_()
    weights = op(q, k, v, 0.5, **options)[0]
    assert 0.3 < weights.count_nonzero() / op(q, k, v, **options)[0].count_nonzero() < 0.7
    (gradient,) = torch.autograd.grad(weights.sum(), v)
    torch.testing.assert_close(gradient[..., 0], weights.sum(-2), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("op", [flash, efficient, cudnn, public_flash])
def test_log_sums_are_right_and_fake_tensors_predict_the_layouts(device, op):
    inputs = q, k, _ = random(device, *[(2, 2, 6, 8)] * 3)
    real = op(*inputs)
    with FakeTensorMode() as mode:
        fake = op(*map(mode.from_tensor, inputs))
    layouts = [[(x.shape, x.stride(), x.dtype) for x in results[:2]] for results in (real, fake)]
    assert layouts[0] == layouts[1]
    expected = (q.float() @ k.float().mT / 8**0.5).logsumexp(-1)
    torch.testing.assert_close(real[1].flatten(2)[..., :6], expected)


@pytest.mark.parametrize("starts", [[0, 9, 3, 12, 14], [0, 3, 3, 12, 15], [-1, 3, 3, 12, 14]])
def test_offsets_outside_the_batch_are_refused(device, starts):
    inputs = random(device, (2, 14, 8), (2, 16, 8), (2, 16, 8))
    starts = torch.tensor(starts, dtype=torch.int32, device=device), starts_on(device)[1]
    with pytest.raises(RuntimeError, match="offsets of packed sequences must rise"):
        flash(*inputs, starts=starts)


@pytest.mark.parametrize(("model", "width", "reason"), [("t4", 8, "Ampere"), ("h100", 12, "of 8")])
def test_flash_attention_refuses_what_a_gpu_does(device, model, width, reason):
    with ampdev.use_model(model), refused_on_a_gpu(reason):
        flash(*random(device, *[(1, 2, 4, width)] * 3))


def usable_backends(query, mask=None, debug=False):
    call = cuda.SDPAParams(query, query, query, mask, 0.0, False, False)
    questions = {
        "flash": cuda.can_use_flash_attention,
        "efficient": cuda.can_use_efficient_attention,
        "cudnn": cuda.can_use_cudnn_attention,
    }
    return {name for name, can_use in questions.items() if can_use(call, debug)}


@pytest.mark.parametrize(
    ("dtype", "width", "is_masked", "on_an_h100"),
    [
        (torch.half, 20, False, {"flash"}),
        (torch.half, 20, True, set()),
        (torch.half, 64, False, {"flash", "efficient", "cudnn"}),
        (torch.bfloat16, 256, False, {"flash", "efficient", "cudnn"}),
        (torch.bfloat16, 256, True, {"efficient", "cudnn"}),
        (torch.half, 512, False, {"efficient"}),
        (torch.float, 20, True, {"efficient"}),
    ],
)
def test_can_use_answers_as_recorded(device, dtype, width, is_masked, on_an_h100):
    query = torch.zeros(1, 2, 16, width, dtype=dtype, device=device)
    assert usable_backends(query, query.new_zeros(16, 16) if is_masked else None) == on_an_h100


def test_can_use_follows_the_card_and_gives_its_reason(device):
    query = torch.zeros(1, 2, 16, 64, dtype=torch.half, device=device)
    if device == "cuda":  # Otherwise torch's own function answers, which may ask the driver.
        assert usable_backends(query.cpu()) == set()
    with ampdev.use_model("t4"), pytest.warns(UserWarning, match="Attempting to run on a sm 7.5"):
        assert usable_backends(query, debug=True) == {"efficient"}


@pytest.mark.parametrize("model", ["h100", "t4"])
def test_torchs_lower_right_bias_reaches_a_kernel(device, model):
    inputs = random(device, (2, 2, 4, 16), (2, 2, 9, 16), (2, 2, 9, 16))
    with ampdev.use_model(model):
        actual = scaled_dot_product_attention(*inputs, causal_lower_right(4, 9))
    assert_close_with_gradients([actual], [attention(*inputs, **FROM_END)], inputs)

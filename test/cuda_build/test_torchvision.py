"""torchvision's compiled ops, against its CPU kernels and the rules of its CUDA source."""

import contextlib

import pytest
import torch
from torchvision import ops

import torch_ampdev

BOXES = torch.tensor([[0, 1.0, 1.5, 6.0, 7.25], [1, 0.5, 2.0, 7.0, 5.0]])


def pool(op):
    return lambda x: op(x, BOXES.to(x.device), 2)


def deform_conv2d(x):
    generator = torch.Generator().manual_seed(1)
    offset, weight, bias, mask = (
        torch.randn(shape, generator=generator).to(x.device)
        for shape in [(2, 18, 6, 6), (3, 4, 3, 3), (3,), (2, 9, 6, 6)]
    )
    return ops.deform_conv2d(x, offset, weight, bias, mask=mask)


LAYERS = {
    **{
        op.__name__: pool(op)
        for op in (ops.roi_align, ops.roi_pool, ops.ps_roi_align, ops.ps_roi_pool)
    },
    "deform_conv2d": deform_conv2d,
}


def random_boxes(count):
    """Whole numbers, which any dtype holds. Their areas overflow fp16."""
    corners = torch.randint(0, 32, (count, 2)) * 8
    return torch.cat([corners, corners + torch.randint(32, 64, (count, 2)) * 8], 1).float()


@contextlib.contextmanager
def deterministic(**options):
    torch.use_deterministic_algorithms(True, **options)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("name", LAYERS)
def test_autocast_computes_in_fp32_and_gives_the_inputs_dtype(device, name, dtype):
    x = torch.randn(2, 4, 8, 8).to(dtype).requires_grad_()
    expected = LAYERS[name](x.float()).to(dtype)
    upstream = torch.randn_like(expected)
    on_device = x.detach().to(device).requires_grad_()
    with torch.autocast(device, torch.bfloat16 if dtype == torch.bfloat16 else torch.float16):
        result = LAYERS[name](on_device)
    torch.testing.assert_close(result.cpu(), expected)
    (gradient,) = torch.autograd.grad(result, on_device, upstream.to(device))
    torch.testing.assert_close(gradient.cpu(), *torch.autograd.grad(expected, x, upstream))


@pytest.mark.parametrize("name", LAYERS)
def test_mixed_dtypes_are_refused_without_autocast(device, name):
    with pytest.raises(RuntimeError, match=r"same type|expected scalar type"):
        LAYERS[name](torch.randn(2, 4, 8, 8, device=device).half())


@pytest.mark.parametrize(
    ("box_dtype", "score_dtype", "autocast"),
    [
        (torch.float16, torch.float16, False),
        (torch.float32, torch.float16, False),
        (torch.float16, torch.float64, False),
        (torch.float32, torch.int64, False),
        (torch.bfloat16, torch.float32, True),
    ],
    ids=str,
)
def test_nms_takes_cudas_dtypes(device, box_dtype, score_dtype, autocast):
    boxes, scores = random_boxes(60), torch.randint(0, 40, (60,)).float()
    with torch.autocast(device, enabled=autocast):
        kept = ops.nms(boxes.to(device, box_dtype), scores.to(device, score_dtype), 0.5)
    assert kept.device.type == device
    assert kept.tolist() == ops.nms(boxes, scores, 0.5).tolist()
    assert 1 < len(kept) < 60


def test_batched_nms_runs_under_autocast(device):
    boxes, scores, classes = random_boxes(60), torch.rand(60).half(), torch.randint(0, 3, (60,))
    with torch.autocast(device):
        kept = ops.batched_nms(boxes.to(device), scores.to(device), classes.to(device), 0.5)
    assert kept.tolist() == ops.batched_nms(boxes, scores.float(), classes, 0.5).tolist()


def test_nms_refuses_bf16_without_autocast(device):
    boxes = random_boxes(4).to(device, torch.bfloat16)
    with pytest.raises(RuntimeError, match="not implemented for 'BFloat16'"):
        ops.nms(boxes, boxes[:, 0], 0.5)


def test_nms_compares_with_the_threshold_in_fp32(device):
    boxes = torch.tensor([[0.0, 0, 10, 1], [0, 0, 3, 1]], device=device)
    assert ops.nms(boxes, torch.tensor([2.0, 1], device=device), 0.3).tolist() == [0, 1]


@pytest.mark.parametrize("name", [name for name in LAYERS if name != "roi_align"])
def test_a_backward_that_adds_with_atomics_is_not_deterministic(device, name):
    loss = LAYERS[name](torch.randn(2, 4, 8, 8, device=device, requires_grad=True)).sum()
    message = "does not have a deterministic implementation"
    with deterministic(warn_only=True), pytest.warns(UserWarning, match=message):
        loss.backward(retain_graph=True)
    refusal = (
        pytest.raises(RuntimeError, match=message)
        if device == "cuda"
        else pytest.warns(torch_ampdev.HazardWarning, match=message)
    )
    with deterministic(), refusal:
        loss.backward()


@pytest.mark.filterwarnings("error::torch_ampdev.HazardWarning")
def test_roi_align_has_a_deterministic_backward(device):
    x = torch.randn(2, 4, 8, 8, requires_grad=True)
    (expected,) = torch.autograd.grad(LAYERS["roi_align"](x).sum(), x)
    with deterministic():
        (gradient,) = torch.autograd.grad(LAYERS["roi_align"](x.to(device)).sum(), x)
    torch.testing.assert_close(gradient, expected)

"""Liger's Triton kernels, against plain torch in float64."""

import pytest
import torch
import torch.nn.functional as F
from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from liger_kernel.ops.swiglu import LigerSiLUMulFunction


def labels_for(logits):
    return torch.tensor([3, 99, -100, 0, 41, 7], device=logits.device)


CASES = {
    "rms_norm": (
        [(2, 3, 100), (100,)],
        lambda x, weight: LigerRMSNormFunction.apply(x, weight, 1e-6),
        lambda x, weight: F.rms_norm(x, (100,), weight, 1e-6),
    ),
    "swiglu": ([(2, 3, 100)] * 2, LigerSiLUMulFunction.apply, lambda a, b: F.silu(a) * b),
    "cross_entropy": (
        [(6, 100)],
        lambda x: LigerCrossEntropyFunction.apply(x, labels_for(x), None, -100, 0.0, 0.1)[0],
        lambda x: F.cross_entropy(x, labels_for(x), label_smoothing=0.1),
    ),
}


def result_and_gradients(function, inputs):
    leaves = [x.requires_grad_() for x in inputs]
    # Liger writes gradients over its inputs.
    result = function(*(x.clone() for x in leaves))
    upstream = torch.arange(result.numel()).view(result.shape) % 5 - 1.5
    return result, *torch.autograd.grad(result, leaves, upstream.to(result))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_a_kernel_matches_plain_torch_forward_and_backward(device, name, dtype):
    shapes, liger, plain = CASES[name]
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]
    results = result_and_gradients(liger, [x.to(device) for x in inputs])
    exact = result_and_gradients(plain, [x.double() for x in inputs])
    for result, expected in zip(results, exact, strict=True):
        assert result.dtype == dtype
        bound = 4 * torch.finfo(dtype).eps * expected.abs().max().item()
        torch.testing.assert_close(result.cpu().double(), expected, rtol=0, atol=bound)

"""Norms over rows of up to four values, which have a kernel of their own in every dtype."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

NORMS = {
    "layer": lambda x, weight, bias: F.layer_norm(x, x.shape[1:], weight, bias, 0.1),
    "rms": lambda x, weight, bias: F.rms_norm(x, x.shape[1:], weight) + bias,
}


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("row", [(1,), (3,), (2, 2)], ids=str)
def test_values_and_gradients_are_float64s(device, name, dtype, row):
    x, upstream = torch.rand(2, *row, 9, dtype=dtype).add(0.5).movedim(-1, 1)
    parameters = torch.randn(2, *row, dtype=dtype)

    def results(*where):
        leaves = [t.to(*where).requires_grad_() for t in (x, *parameters)]
        output = NORMS[name](*leaves)
        return output, *torch.autograd.grad(output, leaves, upstream.to(*where))

    tolerance = 100 * torch.finfo(dtype).eps
    for ours, exact in zip(results(device), results(torch.float64), strict=True):
        assert_close(ours.cpu(), exact.to(dtype), rtol=tolerance, atol=tolerance)

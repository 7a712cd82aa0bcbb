"""What CUDA runs in 16 bits and the CPU does not, where no recording shows it."""

import pytest
import torch
from torch.testing import assert_close

NARROW = [torch.float16, torch.bfloat16]


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_half_fft_inverts_and_differentiates(device):
    x = torch.randn(16).half().to(device).requires_grad_()
    back = torch.fft.irfft(torch.fft.rfft(x))
    back.sum().backward()
    assert_close((back, x.grad), (x, torch.ones_like(x)), rtol=0, atol=1e-2)


@pytest.mark.parametrize("dtype", [*NARROW, torch.float32])
@pytest.mark.parametrize("name", ["mm", "addmm", "bmm", "baddbmm"])
def test_out_dtype_gives_the_unrounded_product(device, name, dtype):
    batch = (2,) if name.startswith("b") else ()
    shapes = [(5, 3), (5, 40), (40, 3)]["add" not in name :]
    operands = [torch.randint(-100, 100, batch + shape).to(dtype) for shape in shapes]
    options = {"alpha": 2, "beta": 3} if "add" in name else {}
    product = getattr(torch, name)
    expected = product(*(t.double() for t in operands), **options).float()
    operands = [t.to(device) for t in operands]
    assert_close(product(*operands, out_dtype=torch.float32, **options).cpu(), expected)
    out = torch.empty_like(expected, device=device)
    product(*operands, out_dtype=torch.float32, out=out, **options)
    assert_close(out.cpu(), expected)
    with pytest.raises(RuntimeError, match="out_dtype must be the same as input dtype or fp32"):
        product(*operands, out_dtype=torch.float64, **options)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_other_dtypes_that_only_cuda_has(device):
    assert torch.tensor([True, False], device=device).abs().tolist() == [True, False]
    counts = torch.tensor([0, 1, 1, 3], device=device).histc(4)
    assert_close(counts.cpu(), torch.tensor([1, 2, 0, 1]))
    z = torch.tensor([0.5 + 1j])
    assert_close(z.chalf().to(device).exp().cpu().cfloat(), z.exp(), rtol=2e-3, atol=0)

"""No switch costs "ampdev" any precision, though the CPU's kernels and CUDA mode follow them."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torch_ampdev

pytestmark = pytest.mark.skipif(torch_ampdev.device_type == "cuda", reason="CUDA mode follows them")

CALLS = {
    "mm": lambda x: x @ x,
    "mv": lambda x: x @ x[0],
    "dot": lambda x: x.flatten() @ x.flatten().abs(),
    "matrix_exp": lambda x: torch.matrix_exp(x / 9),
    "convolution": lambda x: F.conv1d(x.view(2, 96, 48), x.view(96, 96, 1)),
    "strided convolution": lambda x: F.conv1d(x.view(1, 1, -1), x.view(96, 1, 96), stride=96),
    "rnn": lambda x: nn.GRU(96, 96).to(x)(x.view(2, 48, 96))[0],
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_fp32_keeps_its_precision(device, call):
    def run(*where):
        torch.manual_seed(0)
        return call(torch.randn(96, 96).to(*where)).cpu()

    torch.set_float32_matmul_precision("medium")
    torch.backends.mkldnn.conv.fp32_precision = "bf16"
    try:
        got = run(device)
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.backends.mkldnn.conv.fp32_precision = "none"
    exact = run(torch.float64)
    assert (got - exact).norm() < 5e-6 * exact.norm()


def test_fp16_is_still_summed_in_fp32(device):
    a = torch.tensor([[5000.0, -5000.0]]).repeat_interleave(16, 1).to(device, torch.half)
    torch.backends.cuda.matmul.allow_fp16_accumulation = True
    try:
        assert (a @ a.new_ones(32, 1)).item() == 0
        assert torch.mm(a, a.new_ones(32, 1), out_dtype=torch.float32).item() == 0
    finally:
        torch.backends.cuda.matmul.allow_fp16_accumulation = False

"""Limits that only CUDA mode can test: under "ampdev" these calls would go on, over gigabytes."""

import pytest
import torch
import torch.nn.functional as F

aten = torch.ops.aten


def expanded(*shape):
    return torch.ones((), device="cuda").expand(shape)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: F.pad(expanded(2**11, 2**10, 2**10), (1, 1, 1, 1), "reflect"), "32-bit index"),
        (lambda: expanded(2**31).unique(), "more than INT_MAX elements"),
        (lambda: torch.cdist(*[expanded(50_000, 1)] * 2, p=1), "2147483647 pairs"),
        (
            lambda: aten.upsample_nearest1d_backward(expanded(1, 2, 2**30), [2**30], [1, 2, 1]),
            "output tensors with less than INT_MAX",
        ),
    ],
)
def test_32_bit_indices_limit_a_call(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()


def test_a_copy_takes_25_dimensions_that_cannot_be_merged():
    qubits = torch.empty([2] * 26, dtype=torch.uint8, device="cuda")
    with pytest.raises(RuntimeError, match=r"too many \(>25\) dims"):
        qubits.permute(*reversed(range(26))).contiguous()

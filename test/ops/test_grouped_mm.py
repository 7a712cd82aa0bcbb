import itertools
import warnings

import pytest
import torch
from torch.testing import assert_close

from torch_ampdev import HazardWarning, ampdev

BF16 = torch.bfloat16
# What the groups divide, and the shapes of both operands.
SHAPES = {
    "rows": ((32, 16), (3, 16, 24)),
    "columns": ((3, 24, 16), (16, 32)),
    "inner": ((16, 32), (32, 24)),
}


def operands(device, divided, dtype=BF16, transposed=(False, False)):
    made = (torch.randn(shape).to(device, dtype) for shape in SHAPES[divided])
    return [x.mT.contiguous().mT if t else x for x, t in zip(made, transposed, strict=True)]


def multiply(a, b, ends):
    return torch._grouped_mm(a, b, torch.tensor(ends, dtype=torch.int32, device=a.device))


def by_a_loop(a, b, ends):
    spans = [slice(*span) for span in itertools.pairwise([0, *ends])]
    if b.dim() == 3:
        return torch.cat([a[span] @ b[i] for i, span in enumerate(spans)])
    if a.dim() == 3:
        return torch.cat([a[i] @ b[:, span] for i, span in enumerate(spans)], 1)
    return torch.stack([a[:, span] @ b[span] for span in spans])


def refused(device, message):
    expect, kind = (
        (pytest.raises, RuntimeError) if device == "cuda" else (pytest.warns, HazardWarning)
    )
    return expect(kind, match=message)


@pytest.mark.parametrize("dtype", [BF16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("divided", SHAPES)
def test_products_and_gradients_match_float64(device, divided, dtype):
    def run(function, a, b):
        product = function(a.requires_grad_(), b.requires_grad_(), [8, 8, 32])
        direction = torch.arange(product.numel()).remainder(5).view_as(product).to(product)
        return [product, *torch.autograd.grad(product, (a, b), direction)]

    given = operands(device, divided, dtype)
    exact = run(by_a_loop, *(x.cpu().double() for x in given))
    assert_close(run(multiply, *given), [x.to(device, dtype) for x in exact])


@pytest.mark.parametrize(
    ("ends", "message"),
    [([16, 8, 32], "group 1 runs from 16 to 8"), ([8, 16, 40], "group 2 ends at 40 of 32")],
)
@pytest.mark.parametrize("divided", SHAPES)
def test_hoppers_kernel_refuses_groups_that_are_out_of_order_or_range(
    device, divided, ends, message
):
    with refused(device, message):
        multiply(*operands(device, divided), ends)


@pytest.mark.parametrize(
    ("divided", "transposed", "is_refused"),
    [
        ("rows", (False, False), False),
        ("rows", (True, False), True),
        ("columns", (False, True), True),
        ("inner", (True, False), False),  # A weight's gradient.
        ("inner", (False, False), True),
        ("inner", (True, True), True),
    ],
)
def test_hoppers_kernel_needs_each_group_aligned(device, divided, transposed, is_refused):
    given = operands(device, divided, transposed=transposed)
    with refused(device, "multiple of 16") if is_refused else warnings.catch_warnings():
        if not is_refused:
            warnings.simplefilter("error")
        multiply(*given, [3, 16, 32])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("model", "dtype"), [("a100", BF16), ("h100", torch.float16)], ids=str)
def test_other_cards_and_dtypes_take_any_groups(device, model, dtype):
    a, b = operands(device, "inner", dtype)
    with ampdev.use_model(model):
        assert_close(multiply(a, b, [3, 16, 40]), by_a_loop(a, b, [3, 16, 40]))


def test_hoppers_kernel_takes_fewer_than_1024_groups(device):
    batch = torch.ones(1024, 8, 8, device=device, dtype=BF16)
    assert torch._grouped_mm(batch[1:], batch[1:]).eq(8).all()
    with refused(device, "more than 1024 groups"):
        torch._grouped_mm(batch, batch)


def test_the_offsets_must_be_on_the_device(device):
    with refused(device, "offs is on cpu"):
        torch._grouped_mm(*operands(device, "rows"), torch.tensor([8, 8, 32], dtype=torch.int32))

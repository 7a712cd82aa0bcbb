"""The vector kernel's formulas, against the same steps in float64 or in the CPU's 16 bits."""

import pytest
import torch
from torch.testing import assert_close

aten = torch.ops.aten
NARROW = [torch.float16, torch.bfloat16]
ALPHA = 1 + 2**-12  # It is 1 in 16 bits, and its products with 16-bit values are exact in fp32.

# Each has the op, and its value in steps. A 16-bit tensor's operators round.
FORMULAS = {
    "add": (
        lambda a, b, c, out: torch.add(a, b, alpha=ALPHA, out=out),
        lambda a, b, c: a.float() + b.float() * ALPHA,
    ),
    "addcmul": (
        lambda a, b, c, out: torch.addcmul(a, b, c, value=-4, out=out),
        lambda a, b, c: a.float() - 4 * (b.float() * c.float()),
    ),
    "addcdiv": (
        lambda a, b, c, out: torch.addcdiv(a, b, c, value=0.25, out=out),
        lambda a, b, c: a.float() + 0.25 * (b.float() / c.float()),
    ),
    "clamp": (
        lambda a, b, c, out: torch.clamp(a, -0.3, 0.7, out=out),
        lambda a, b, c: a.double().clamp(-0.3, 0.7),
    ),
    "sigmoid_backward": (
        lambda a, b, c, out: aten.sigmoid_backward.grad_input(a, b, grad_input=out),
        lambda a, b, c: a * (1 - b) * b,
    ),
    "tanh_backward": (
        lambda a, b, c, out: aten.tanh_backward.grad_input(a, b, grad_input=out),
        lambda a, b, c: a * (1 - b * b),
    ),
}
CASES = [(name, dtype) for name in FORMULAS for dtype in NARROW]
CASES += [(name, torch.float32) for name in ("addcmul", "addcdiv", "clamp")]


@pytest.mark.parametrize(("name", "dtype"), CASES, ids=str)
def test_a_formula_rounds_as_written_and_stays_in_bounds(device, isa, name, dtype):
    op, in_steps = FORMULAS[name]
    for steps in ((1, 1, 1, 1), (2, 1, 1, 1), (1, 0, 2, 1), (1, 1, 0, 3)):
        for count in (1, 3, 4, 7, 8, 9, 15, 16, 17, 33, 100):
            buffers = [torch.randn(3 * count + 2).to(dtype) for _ in steps]
            moved = [buffer.to(device) for buffer in buffers]
            (*terms, out), on_device = (
                [t.as_strided((count,), (step,), 1) for t, step in zip(side, steps, strict=True)]
                for side in (buffers, moved)
            )
            out.copy_(in_steps(*terms))
            op(*on_device)
            assert torch.equal(moved[-1].cpu(), buffers[-1])


@pytest.mark.parametrize("dtype", [*NARROW, torch.float32], ids=str)
def test_relu_and_clamp_keep_nan_and_give_the_releases_sign_of_zero(device, isa, dtype):
    x = torch.tensor([-0.0, 0.0, torch.nan], dtype=dtype, device=device).repeat(11)
    is_kept = torch.__version__ >= "2.14"
    for result in (x.relu(), x.clone().relu_(), x.clamp_min(0), torch.nn.functional.relu6(x)):
        assert result.isnan().tolist() == [False, False, True] * 11
        assert result.signbit().view(11, 3)[:, :2].tolist() == [[is_kept, False]] * 11
    assert x[:2].clamp_max(-0.0).signbit().tolist() == [True, not is_kept]


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_log_softmax_is_rounded_once(device, isa, dtype):
    for width in (2, 7, 16, 17, 100, 5000):
        x = (torch.randn(width, 6) * 4).to(dtype).T
        x[0, 0], x[1, -1], x[2, 1], x[3] = -torch.inf, torch.nan, torch.inf, -torch.inf
        rounding = torch.finfo(dtype).eps / 2
        assert_close(
            x.to(device).log_softmax(-1).cpu().double(),
            x.double().log_softmax(-1),
            rtol=1.01 * rounding,
            atol=1e-6,
            equal_nan=True,
        )

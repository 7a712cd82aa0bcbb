import gc

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from torch_ampdev import ampdev
from torch_ampdev.fp8 import DSAdam, Dtypes, FP8Linear, LBAdam, LBAdamW, clip_grad_norm_

FP32_MOMENTS = {"exp_avg_dtype": torch.float32, "exp_avg_sq_dtype": torch.float32}


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize(
    ("ours", "stock"),
    [(LBAdam, torch.optim.Adam), (LBAdamW, torch.optim.AdamW), (DSAdam, torch.optim.AdamW)],
)
def test_fp32_moments_follow_torch_in_float64(device, isa, ours, stock, maximize):
    settings = {"lr": 0.1, "betas": (0.8, 0.9), "weight_decay": 0.3, "maximize": maximize}
    starts = [torch.randn(20_001), torch.randn(5, 3).t(), torch.randn(()), torch.randn(0)]
    mine, theirs = ([nn.Parameter(s.to(to)) for s in starts] for to in (device, torch.float64))
    optimizers = ours(mine, **settings, **FP32_MOMENTS), stock(theirs, **settings)
    for _ in range(3):
        for own, other in zip(mine, theirs, strict=True):
            # Adam's step is ill-conditioned where the gradient and the penalty cancel.
            other.grad = (torch.rand(other.shape) + 3).double() * torch.randn(other.shape).sign()
            own.grad = other.grad.float().to(device)
        for optimizer in optimizers:
            optimizer.step()
    assert_close([p.cpu() for p in mine], [p.float() for p in theirs])


def test_a_low_bit_step_is_the_exact_step_rounded_once(device, isa):
    weight = nn.Parameter(torch.randn(20_001, device=device).cast(Dtypes.kfloat16))
    optimizer = LBAdamW([weight], lr=0.01, weight_decay=0, bias_correction=False)
    mean = square = torch.zeros(20_001, dtype=torch.float64, device=device)
    for size in (1e-3, 1e3, 1.0):
        weight.grad = (torch.randn(20_001, device=device) * size).cast(Dtypes.kfloat8_e4m3)
        gradient, before = weight.grad.double(), weight.detach().double()
        mean, square = mean.lerp(gradient, 0.1), square.lerp(gradient**2, 0.001)
        optimizer.step()
        state = optimizer.state[weight]
        assert (state["exp_avg"].dtype, state["exp_avg_sq"].dtype) == (torch.uint8, torch.float16)
        after = before - 0.01 * mean / (square.sqrt() + 1e-8)
        for stored, exact in (
            (weight, after),
            (state["exp_avg"], mean),
            (state["exp_avg_sq"], square),
        ):
            limits, amax = torch.finfo(stored.qtype.value), exact.abs().max().item()
            assert limits.max / 2 <= amax * stored.meta.scale <= limits.max
            smallest = max(limits.tiny * limits.eps / limits.max, 1e-7) * amax
            assert_close(stored.detach().double(), exact, rtol=limits.eps / 2, atol=smallest)
        mean, square = state["exp_avg"].double(), state["exp_avg_sq"].double()


def test_a_zero_gradient_changes_nothing(device):
    weight = nn.Parameter(torch.ones(3, device=device).cast(Dtypes.kfloat16))
    weight.grad = torch.zeros(3, device=device).cast(Dtypes.kfloat8_e4m3)
    LBAdam([weight]).step()
    assert weight.tolist() == [1, 1, 1]


def test_a_sparse_gradient_is_refused_before_any_update(device):
    dense, sparse = (nn.Parameter(torch.ones(3, device=device)) for _ in range(2))
    dense.grad, sparse.grad = torch.ones_like(dense), torch.ones_like(dense).to_sparse()
    with pytest.raises(RuntimeError, match="SparseAdam"):
        LBAdam([dense, sparse]).step()
    assert dense.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "setting", [{"lr": -1}, {"betas": (1, 0)}, {"amsgrad": True}, {"exp_avg_dtype": torch.int64}]
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        LBAdamW([nn.Parameter(torch.ones(1))], **setting)


@pytest.mark.parametrize("order", [1, 2, torch.inf])
@pytest.mark.parametrize("clip", [clip_grad_norm_, nn.utils.clip_grad_norm_])
def test_clipping_matches_torch_and_rounds_nothing(device, clip, order):
    scaled = nn.Parameter(torch.ones(50, device=device).cast(Dtypes.kfloat16))
    ordinary = nn.Parameter(torch.ones(50, device=device))
    scaled.grad = torch.randn(50, device=device).cast(Dtypes.kfloat8_e4m3)
    ordinary.grad = torch.randn(50, device=device)
    reference = nn.Parameter(torch.ones(100))
    reference.grad = torch.cat([scaled.grad, ordinary.grad]).cpu()
    total = clip([scaled, ordinary], 0.7, order)
    assert_close(total.cpu(), nn.utils.clip_grad_norm_(reference, 0.7, order))
    assert_close(torch.cat([scaled.grad, ordinary.grad]).cpu(), reference.grad)


def test_without_tensor_scale_the_moments_are_plain_casts(device):
    weight = nn.Parameter(torch.ones(3, device=device))
    weight.grad = torch.tensor([0.001, 1, 30], device=device)
    optimizer = LBAdamW([weight], tensor_scale=False)
    optimizer.step()
    optimizer.load_state_dict(optimizer.state_dict())
    moment = optimizer.state[weight]["exp_avg"]
    expected = (weight.grad.cpu() / 10).to(torch.float8_e4m3fn).tolist()
    assert (moment.meta.scale, moment.tolist()) == (1, expected)


def snapshot(optimizer):
    parameters = [p.tolist() for p in optimizer.param_groups[0]["params"]]
    states = optimizer.state.values()
    return parameters, [
        (s["step"], s["exp_avg"].tolist(), s["exp_avg_sq"].tolist()) for s in states
    ]


def awkward_optimizer(device):
    """A strided weight or gradient needs memory in each step, and they come last."""
    torch.manual_seed(0)
    values = [torch.randn(shape, device=device) for shape in ((4, 4), (9, 7), (33, 35))]
    scaled = [value.cast(Dtypes.kfloat16) for value in values]
    parameters = [nn.Parameter(t) for t in (scaled[0], scaled[1].t(), values[2].t())]
    for parameter in parameters:
        parameter.grad = torch.randn(parameter.shape[::-1], device=device).t()
    return LBAdamW(parameters)


@pytest.mark.parametrize("earlier_steps", [0, 1])
def test_a_step_that_runs_out_of_memory_changes_nothing(device, earlier_steps):
    optimizer, unlimited = awkward_optimizer(device), awkward_optimizer(device)
    for _ in range(earlier_steps):
        optimizer.step(), unlimited.step()
    unlimited.step()
    before, refusals = snapshot(optimizer), 0
    gc.collect()
    used, total = ampdev.memory_allocated(), ampdev.mem_get_info()[1]
    try:
        for room in range(0, 100_000, 512):
            ampdev.set_per_process_memory_fraction((used + room) / total)
            try:
                optimizer.step()
                break
            except torch.OutOfMemoryError:
                refusals += 1
            ampdev.set_per_process_memory_fraction(1.0)
            assert snapshot(optimizer) == before
    finally:
        ampdev.set_per_process_memory_fraction(1.0)
    assert refusals > 10
    assert snapshot(optimizer) == snapshot(unlimited) != before


def test_a_state_that_does_not_fit_is_refused_before_any_update(device):
    optimizer = awkward_optimizer(device)
    optimizer.step()
    optimizer.state[optimizer.param_groups[0]["params"][-1]]["exp_avg"] = torch.ones(2)
    before = snapshot(optimizer)
    with pytest.raises(RuntimeError, match=r"exp_avg is .* \(2,\)"):
        optimizer.step()
    assert snapshot(optimizer) == before


def test_views_of_a_scaled_tensor_are_updated_and_the_rest_is_not(device):
    whole, other = (torch.tensor([[1.0, 2], [3, 4]], device=device) for _ in range(2))
    whole = whole.cast(Dtypes.kfloat16)
    views = [nn.Parameter(whole[0]), nn.Parameter(other.cast(Dtypes.kfloat16).t())]
    for view in views:
        view.grad = -torch.ones(view.shape, device=device)
    LBAdam(views, lr=100).step()
    assert [view.tolist() for view in views] == [[101, 102], [[101, 103], [102, 104]]]
    assert whole[1].tolist() == [3, 4]


def test_unscaling_clipping_and_a_step_do_not_wait_for_the_device(device):
    layer = FP8Linear(4, 4)
    layer(torch.ones(4, device=device)).sum().backward()
    optimizer = LBAdamW(layer.parameters(), lr=torch.tensor(0.5, device=device), weight_decay=0)
    found_inf, half = torch.zeros((), device=device), torch.full((), 0.5, device=device)
    layer.weight.meta.cuda().scale_inv.mul_(1)
    before = layer.weight.float()
    ampdev.set_sync_debug_mode("error")
    try:
        torch._amp_foreach_non_finite_check_and_unscale_([layer.weight.grad], found_inf, half)
        clip_grad_norm_(layer.parameters(), 1.0)
        optimizer.step(), optimizer.step()
        with pytest.raises(RuntimeError, match="synchronizing"):
            half.item()
    finally:
        ampdev.set_sync_debug_mode("default")
    assert_close(layer.weight.float(), before - 1, rtol=0, atol=0.05)

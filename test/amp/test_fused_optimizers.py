"""Fused optimizers: CUDA's refusals, and the loop's results."""

import copy
import math

import pytest
import torch
from support import needs_fused_adagrad
from torch import optim

import torch_ampdev
from torch_ampdev import ampdev

FUSED = [
    (optim.SGD, {}),
    (optim.SGD, {"momentum": 0.9, "dampening": 0.5, "weight_decay": 0.1}),
    (optim.SGD, {"momentum": 0.9, "nesterov": True, "maximize": True}),
    (optim.Adam, {}),
    (optim.Adam, {"amsgrad": True}),
    (optim.AdamW, {}),
    pytest.param(optim.Adagrad, {}, marks=needs_fused_adagrad(torch_ampdev.device_type)),
]


@pytest.mark.parametrize(("make", "options"), FUSED)
@pytest.mark.parametrize("fault", ["gaps", "transposed gradient"])
def test_layouts_that_cuda_refuses_change_no_weight(device, make, options, fault):
    whole = torch.ones(4, 8, device=device)
    sound = torch.ones(4, 4, device=device)
    faulty = whole[:, ::2] if fault == "gaps" else whole[:2].view(4, 4)
    sound.grad = torch.ones_like(sound)
    faulty.grad = sound.grad.clone() if fault == "gaps" else sound.grad.clone().t()
    with pytest.raises(RuntimeError, match=r"^params.* must have same dtype, device, and layout"):
        make([sound, faulty], fused=True, **options).step()
    assert (whole == 1).all()
    assert (sound == 1).all()


@pytest.mark.parametrize(("make", "options"), FUSED)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_dense_parameters_in_any_order_give_the_loops_result(device, make, options, dtype):
    start = torch.randn(5, 19).to(dtype).t()
    weight, control = start.to(device), start.double()
    optimizer = make([weight], lr=0.1, fused=True, **options)
    loop = make([control], lr=0.1, **options)
    for _ in range(3):
        gradient = torch.rand_like(start) + 0.5
        weight.grad, control.grad = gradient.to(device), gradient.double()
        optimizer.step()
        loop.step()
    # Each of three steps rounds the weight and the state once.
    tolerance = 3 * torch.finfo(dtype).eps
    torch.testing.assert_close(weight.cpu().double(), control, atol=tolerance, rtol=tolerance)


@pytest.mark.filterwarnings("ignore::torch_ampdev.HazardWarning")
@pytest.mark.parametrize("dampening", [0, 0.5])
def test_sgd_starts_its_momentum_after_skipped_steps_and_a_checkpoint(device, dampening):
    def make(weights, **options):
        return optim.SGD(weights, lr=0.5, momentum=0.5, dampening=dampening, **options)

    weights = [torch.ones(3, device=device) for _ in range(3)]
    controls = [torch.ones(3) for _ in weights]
    scaler = torch.amp.GradScaler(device, init_scale=4)
    scaler.scale(weights[0])
    optimizer, loop = make(weights, fused=True), make(controls)
    # The second weight starts late, and the third starts with a gradient of -0.0.
    for gradients in [[math.inf] * 3] * 2 + [[1, None, -0.0], [2, 2, 2], [3, 3, 3]]:
        for weight, control, value in zip(weights, controls, gradients, strict=True):
            control.grad = None if value is None else torch.full_like(control, value)
            weight.grad = None if value is None else control.grad.to(device) * scaler.get_scale()
        scaler.step(optimizer)
        scaler.update()
        if math.inf not in gradients:
            loop.step()
        saved = copy.deepcopy(optimizer.state_dict())
        optimizer = make(weights, fused=True)
        optimizer.load_state_dict(saved)
    assert [w.tolist() for w in weights] == [c.tolist() for c in controls]


def sgd_after(device, *overflows):
    """Weights and their fused optimizer, after steps that overflow or do not."""
    weights = [torch.ones(size, device=device) for size in (3, 0, 3)]
    optimizer = optim.SGD(weights, lr=0.5, momentum=0.5, fused=True)
    for weight in weights:
        weight.grad = torch.ones_like(weight)
    for overflow in overflows:
        optimizer.found_inf = torch.tensor(float(overflow), device=device)
        optimizer.step()
    del optimizer.found_inf
    return weights, optimizer


@pytest.mark.filterwarnings("error")
def test_only_the_step_after_a_skipped_first_one_is_a_hazard(device):
    sgd_after(device, False, True, False)
    _, optimizer = sgd_after(device, True, True)
    with pytest.warns(torch_ampdev.HazardWarning, match="first step was skipped"):
        optimizer.step()
    optimizer.step()


@pytest.mark.usefixtures("strict")
def test_in_strict_mode_that_step_changes_no_weight(device):
    weights, optimizer = sgd_after(device, True)
    with pytest.raises(torch_ampdev.HazardWarning):
        optimizer.step()
    assert torch.cat(weights).tolist() == [1] * 6


def adam_step(device, moment_dtype):
    weight, gradient = torch.ones(3, device=device), torch.full((3,), 0.3, device=device)
    moments = [torch.full((3,), 0.5, device=device, dtype=moment_dtype) for _ in range(2)]
    step = torch.full((), 2.0, device=device)
    options = {"lr": 0.1, "beta1": 0.9, "beta2": 0.99, "weight_decay": 0, "eps": 1e-8}
    lists = [[weight], [gradient], moments[:1], moments[1:], [], [step]]
    torch._fused_adam_(*lists, **options, amsgrad=False, maximize=False)
    return [tensor.cpu() for tensor in (weight, *moments)]


def test_adam_takes_bf16_moments_for_fp32_parameters_and_no_other_mix(device):
    with ampdev.use_exact():  # The CPU's kernel has another order of operations than a GPU's.
        weight, *moments = adam_step(device, torch.float32)
    expected = [weight, *(moment.bfloat16() for moment in moments)]
    refused = [torch.float16]
    if torch.__version__ >= "2.12":
        torch.testing.assert_close(adam_step(device, torch.bfloat16), expected, rtol=0, atol=0)
    else:
        refused.append(torch.bfloat16)
    for dtype in refused:
        with pytest.raises(RuntimeError, match="grads, exp_avgs, and exp_avg_sqs must have"):
            adam_step(device, dtype)

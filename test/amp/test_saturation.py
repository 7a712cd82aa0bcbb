"""The saturating card. The expected values come from the stock CPU and from finfo."""

import math

import pytest
import torch
import torch.nn.functional as F

from torch_ampdev import ampdev

INF, NAN = math.inf, math.nan
HALF_MAX = torch.finfo(torch.float16).max


@pytest.fixture(autouse=True)
def _saturating_card():
    with ampdev.use_model("ascend910a"):
        yield


def halves(device, *values):
    return torch.tensor(values, dtype=torch.float16).to(device)


def overflow(device):
    return halves(device, 40000.0) * 2


def garbage(like):
    return torch.full_like(like, NAN)


# Each takes a 2 x 2 half tensor of large values, and overflows under IEEE rules.
OVERFLOWS = {
    "add": lambda x: x + x,
    "add_": lambda x: x.add_(x),
    "out holds garbage": lambda x: torch.add(x, x, out=garbage(x)),
    "out is resized": lambda x: torch.add(x, x, out=x.new_empty(0)),
    "out is the input": lambda x: torch.mul(x, 4, out=x),
    "out has gaps": lambda x: torch.add(x, x, out=x.new_full((2, 4), NAN)[:, ::2]),
    "cast": lambda x: (x.float() * 4).half(),
    "cast of integers": lambda x: (x.long() * 4).half(),
    "cast from the cpu": lambda x: garbage(x).copy_(x.cpu().float() * 4),
    "copy target holds garbage": lambda x: garbage(x).copy_(x.float() * 4),
    "foreach copy": lambda x: torch._foreach_copy_([garbage(x)], [x.float() * 4])[0],
    "sum": lambda x: x.abs().sum(),
    "mm": lambda x: x @ x,
    "addmm_": lambda x: x.clone().addmm_(x, x),
    "beta=0 ignores garbage": lambda x: torch.addmm(garbage(x), x, x, beta=0),
    "baddbmm beta=0": lambda x: torch.baddbmm(garbage(x)[None], x[None], x[None], beta=0),
    "convolution": lambda x: F.conv1d(x[None], x[..., None]),
    "division by zero": lambda x: x / 0,
    "zero by zero": lambda x: (x * 0) / 0,
    "root of a negative": lambda x: x.sqrt(),
    "second result": lambda x: torch.var_mean(x)[0],
    "bf16": lambda x: x.bfloat16() * 1e37,
    "fp32": lambda x: x.float() * 1e37,
    "fp64": lambda x: x.double() * 1e307,
    "complex": lambda x: torch.view_as_real(torch.view_as_complex(x.float()).conj() * 1e37),
}


@pytest.mark.parametrize("name", OVERFLOWS)
def test_an_overflow_is_clamped_and_flagged(device, name):
    x = torch.tensor([[40000.0, -40000.0], [1.0, 50000.0]], dtype=torch.float16)
    ieee = OVERFLOWS[name](x.clone())
    assert not ieee.isfinite().all()

    result = OVERFLOWS[name](x.to(device))

    assert ampdev.get_overflow_flag() is True
    torch.testing.assert_close(result.cpu(), ieee.nan_to_num())


@pytest.mark.parametrize("model", ["h100", "ascend910b"])
def test_other_models_give_inf_and_set_no_flag(device, model):
    with ampdev.use_model(model):
        assert overflow(device).item() == INF
        assert ampdev.get_overflow_flag() is False


def test_a_cast_to_e5m2_is_clamped(device):
    result = torch.tensor([1e6, -1e6, 2.0], device=device).to(torch.float8_e5m2)
    assert result.cpu().float().tolist() == [57344, -57344, 2]
    assert ampdev.get_overflow_flag()


def test_a_random_fill_is_judged_whatever_it_overwrites(device):
    values = garbage(torch.empty(64, dtype=torch.float16, device=device)).normal_(0, 1e6)
    assert values.abs().max().item() == HALF_MAX
    assert ampdev.get_overflow_flag()


def causal_mask(x):
    return torch.full_like(x, -INF).triu(1)


def padding(x):
    return torch.eye(len(x), dtype=torch.bool, device=x.device)


def ctc(x):
    targets = torch.tensor([[1, 1, 1]], device=x.device)  # Too long for the input.
    return F.ctc_loss(x.log_softmax(1)[:, None], targets, [3], [3], zero_infinity=True)


# Each takes a 3 x 3 fp32 tensor, and makes or handles inf or NaN on purpose.
DELIBERATE = {
    "full": lambda x: torch.full_like(x, -INF),
    "fill_": lambda x: x.fill_(NAN),
    "fill_ from a tensor": lambda x: x.fill_(torch.tensor(INF)),
    "complex fill_": lambda x: x.cfloat().fill_(complex(0, INF)),
    "masked_fill": lambda x: x.masked_fill(padding(x), -INF),
    "where": lambda x: torch.where(padding(x), -INF, x),
    "index_put_": lambda x: x.index_put_((padding(x),), x.new_tensor(-INF)),
    "pad": lambda x: F.pad(x, (1, 1), value=-INF),
    "add a scalar": lambda x: x + INF,
    "scalar list": lambda x: torch._foreach_add([x, x], [1.0, INF])[1],
    "add a mask": lambda x: x + causal_mask(x),
    "add a mask in place": lambda x: x.add_(causal_mask(x)),
    "add an expanded mask": lambda x: x + causal_mask(x)[:1].expand(3, 3),
    "cast a mask": lambda x: causal_mask(x).half(),
    "cast a mask to fp8 and back": lambda x: causal_mask(x).to(torch.float8_e5m2).float(),
    "cat": lambda x: torch.cat([x, causal_mask(x)]),
    "addmm onto a mask": lambda x: torch.addmm(causal_mask(x), x, x),
    "log_softmax of masked scores": lambda x: (x + causal_mask(x)).log_softmax(1),
    "attention": lambda x: F.scaled_dot_product_attention(*[x[None, None]] * 3, is_causal=True),
    "ctc": ctc,
    "no elements": lambda x: x[:0] / 0,
}


@pytest.mark.parametrize("name", DELIBERATE)
def test_deliberate_values_are_kept_and_set_no_flag(device, name):
    x = torch.randn(3, 3)
    result = DELIBERATE[name](x.to(device))
    assert not ampdev.get_overflow_flag()
    torch.testing.assert_close(result.cpu(), DELIBERATE[name](x), equal_nan=True)


def test_a_masked_transformer_trains_with_no_flag(device):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).to(device)
    mask = torch.nn.Transformer.generate_square_subsequent_mask(5, device=device)
    with torch.autocast(device):
        loss = layer(torch.randn(2, 5, 8, device=device), mask).square().mean()
    loss.backward()
    assert not ampdev.get_overflow_flag()
    assert all(p.grad.isfinite().all() for p in layer.parameters())


@pytest.fixture
def empty_is_nan():
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("training", [True, False])
def test_memory_that_an_op_leaves_unwritten_sets_no_flag(device, empty_is_nan, training):
    assert torch.empty(1, device=device).isnan().item()
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.RReLU(), nn.LayerNorm(3))
    model.to(device).train(training)
    model(torch.randn(2, 2, 3, 3, device=device)).square().sum().backward()
    torch.optim.SGD(model.parameters(), momentum=0.9, fused=True).step()
    assert not ampdev.get_overflow_flag()


def test_an_empty_mean_is_zero(device):
    assert torch.empty(0, device=device).mean().item() == 0
    assert ampdev.get_overflow_flag()


def test_lists_are_judged_item_by_item(device):
    mask, large = halves(device, -INF), halves(device, 40000.0)
    torch._foreach_mul_([mask, large], 2)
    assert (mask.item(), large.item()) == (-INF, HALF_MAX)
    assert ampdev.get_overflow_flag()


def test_a_fused_optimizer_is_judged_parameter_by_parameter(device):
    parameters = [halves(device, -INF), halves(device, -60000.0)]
    for parameter in parameters:
        parameter.grad = halves(device, 60000.0)
    torch.optim.SGD(parameters, lr=1, momentum=0.5, fused=True).step()
    assert [p.item() for p in parameters] == [-INF, -HALF_MAX]


def test_only_the_written_view_is_clamped(device):
    x = halves(device, 40000.0, -INF, 40000.0)
    x[::2] *= 2
    assert x.tolist() == [HALF_MAX, -INF, HALF_MAX]


def test_cpu_tensors_never_saturate(device):
    assert overflow("cpu").item() == INF
    assert torch.full((1,), 1e6, device=device).to("cpu", torch.float16).item() == INF
    assert not ampdev.get_overflow_flag()


def test_the_flag_sticks_until_it_is_cleared(device):
    overflow(device).mul_(0)
    assert ampdev.get_overflow_flag()
    assert ampdev.get_overflow_flag()
    ampdev.clear_overflow_flag()
    assert not ampdev.get_overflow_flag()


def flags():
    return [ampdev.get_overflow_flag(index) for index in range(2)]


def test_each_device_has_its_own_flag(device):
    overflow(f"{device}:1")
    ampdev.clear_overflow_flag(0)
    assert flags() == [False, True]
    with ampdev.device(1):
        assert ampdev.get_overflow_flag()
        ampdev.clear_overflow_flag()
    assert flags() == [False, False]


def test_a_cast_between_devices_flags_its_target(device):
    torch.full((1,), 1e6, device=f"{device}:1").to(f"{device}:0", torch.float16)
    assert flags() == [True, False]


@pytest.mark.parametrize("function", [ampdev.get_overflow_flag, ampdev.clear_overflow_flag])
def test_the_flag_of_a_missing_device_is_refused(function):
    with pytest.raises(RuntimeError, match=r"(?s)invalid device ordinal.* 2\. "):
        function(2)
    with pytest.raises(ValueError, match="but got: cpu"):
        function("cpu")


@pytest.mark.parametrize("model", ["ascend910a", "h100"])
def test_no_flag_crosses_a_change_of_model(device, model):
    overflow(device)
    with ampdev.use_model(model):
        assert not ampdev.get_overflow_flag()
        overflow(device)
    assert not ampdev.get_overflow_flag()


def test_the_unscale_op_reads_and_clears_its_own_devices_flag(device):
    def found_inf():
        found, one = torch.zeros((), device=device), torch.ones((), device=device)
        torch._amp_foreach_non_finite_check_and_unscale_([one.clone()], found, one)
        return found.item()

    overflow(f"{device}:0")
    overflow(f"{device}:1")
    assert [found_inf(), found_inf()] == [1, 0]
    assert flags() == [False, True]


@pytest.fixture(params=["ours", "torch's"])
def make_scaler(request, device):
    if request.param == "ours":
        return ampdev.amp.GradScaler
    return lambda **options: torch.amp.GradScaler(device, **options)


def train(device, scaler, fused, steps):
    torch.manual_seed(1)
    model = torch.nn.Linear(4, 4).to(device)
    optimizer = torch.optim.Adam(model.parameters(), fused=fused)
    scales = []
    for x in torch.randn(steps, 8, 4).to(device):
        optimizer.zero_grad()
        with torch.autocast(device):
            loss = model(x).float().square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    return scales, model.weight.tolist()


@pytest.mark.parametrize("fused", [False, True])
def test_a_scaler_skips_the_same_steps_as_on_an_ieee_card(device, make_scaler, fused):
    options = {"init_scale": 2.0**22, "growth_interval": 2}
    scales, weights = train(device, make_scaler(**options), fused, steps=14)
    with ampdev.use_model("ascend910b"):
        assert (scales, weights) == train(device, make_scaler(**options), fused, steps=14)
    assert scales[0] == 2.0**21
    assert len(set(scales)) < len(scales)


def test_a_scale_at_the_top_of_the_range_sets_no_flag(device, make_scaler):
    scaler = make_scaler(init_scale=2.0**127, growth_interval=1)
    weight = torch.ones(1, device=device, requires_grad=True)
    scaler.scale(weight.sum()).backward()
    scaler.step(torch.optim.SGD([weight], lr=1))
    scaler.update()
    assert (weight.item(), scaler.get_scale()) == (0, 2.0**127)
    assert not ampdev.get_overflow_flag()


@pytest.mark.parametrize(
    ("moment", "is_skipped"),
    [("before", False), ("between micro-batches", True), ("after unscale_", True)],
)
def test_our_scaler_counts_overflows_from_an_iterations_first_scale(device, moment, is_skipped):
    def reach(now):
        if now == moment:
            overflow(device)

    scaler = ampdev.amp.GradScaler(init_scale=8)
    weight = torch.zeros(1, device=device, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=1)
    for _ in range(2):
        optimizer.zero_grad()
        reach("before")
        scaler.scale(weight.sum()).backward()
        reach("between micro-batches")
        scaler.scale(weight.sum()).backward()
        scaler.unscale_(optimizer)
        reach("after unscale_")
        scaler.step(optimizer)
        scaler.update()
    assert (weight.item(), scaler.get_scale()) == ((0, 2) if is_skipped else (-4, 8))


def test_counting_gradients_leaves_the_flag_alone(device):
    weight = torch.zeros(1, device=device)
    weight.grad = overflow(device).float()
    assert ampdev.amp.unscale_and_count_non_finite_([weight], 0.5) == 0
    assert flags() == [True, False]

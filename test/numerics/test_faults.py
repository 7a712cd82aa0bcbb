"""Planted faults: each must be put down to the right op, module and phase."""

import contextlib
import inspect
import runpy
from unittest.mock import Mock

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from torch_ampdev import ampdev
from torch_ampdev.numerics import NonFiniteError, module_names, watch

NAME = "body.1"


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Planted(nn.Module):
    """Feeds the fault an 8 x 8 matrix of fp16 ones, between healthy modules."""

    def __init__(self, fault):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(8, 8))
        before, after = Apply(lambda x: x.half()), Apply(lambda x: x.float() * 100)
        self.body = nn.Sequential(before, Apply(fault), after)

    def forward(self):
        return self.body(self.weight).sum()


class Amplify(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x + 0

    @staticmethod
    def backward(ctx, gradient):
        return gradient.square().square()


def images(x):
    return x.view(1, 1, 8, 8)


def causal_mask(x):
    return torch.full((8, 8), -torch.inf, dtype=x.dtype, device=x.device).triu(1)


def attend_with_dropout(x, mask=None):
    heads = images(x)
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.EFFICIENT_ATTENTION):  # On every card.
        return F.scaled_dot_product_attention(heads, heads, heads * 65000, mask, dropout_p=0.5)


def scale_a_view_in_place(x):
    small = x * 1e-3
    small[0].mul_(1000)
    return small


FORWARD = {
    "matmul": ("mm", lambda x: (x * 100) @ (x * 100)),
    "linear": ("addmm", lambda x: F.linear(x * 100, x * 100, x[0])),
    "batched matmul": ("bmm", lambda x: (x * 100)[None] @ (x * 100)[None]),
    "convolution": ("convolution", lambda x: F.conv2d(images(x * 100), images(x * 100))),
    "residual sum": ("add", lambda x: x * 40000 + x * 40000),
    "negative sum": ("add", lambda x: x * -40000 + x * -40000),
    "in place": ("mul", lambda x: (x * 300).mul_(300)),
    "exponential": ("exp", lambda x: (x * 12).exp()),
    "variance": ("pow", lambda x: (x * 300).pow(2).mean()),
    "reduction": ("sum", lambda x: (x * 2000).sum()),
    "running sum": ("cumsum", lambda x: (x * 10000).cumsum(0)),
    "norm": ("linalg_vector_norm", lambda x: (x * 10000).norm()),
    "zero by zero": ("div", lambda x: (x - 1) / (x - 1 + 1e-8)),
    "log of zero": ("log", lambda x: (x * -20).exp().log()),
    "log of zero in fp32": ("log", lambda x: (x.float() * -200).exp().log()),
    "root of a negative": ("sqrt", lambda x: (-x).sqrt()),
    "cast": ("copy", lambda x: (x.float() * 1e5).half()),
    "cast to e5m2": ("copy", lambda x: (x * 65000).to(torch.float8_e5m2)),
    "clamping cast to e4m3": ("copy", lambda x: (x * 500).to(torch.float8_e4m3fn)),
    "bf16": ("mul", lambda x: x.bfloat16() * 1e30 * 1e30),
    "fp64": ("exp", lambda x: (x.double() * 800).exp()),
    "one value of a strided view": ("mul", lambda x: x.cumsum(0).cumsum(1).t()[1::2] * 1024),
    "inside layer norm": (
        "native_layer_norm",
        lambda x: F.layer_norm(x.cumsum(1), (8,), x[0] * 60000, x[0]),
    ),
    "inside attention": ("_scaled_dot_product_efficient_attention", attend_with_dropout),
    "inside masked attention": (
        "_scaled_dot_product_efficient_attention",
        lambda x: attend_with_dropout(x, causal_mask(x)),
    ),
    "scores beside a mask": (
        "baddbmm",
        lambda x: torch.baddbmm(causal_mask(x), (x * 100)[None], (x * 100)[None]),
    ),
}
BACKWARD = {
    "gradient of a root at zero": ("div", lambda x: (x - 1).sqrt()),
    "gradient of a matmul": ("mm", lambda x: (x * 1e-3) @ (x.detach() * 1000)),
    "gradient of a cast": ("copy", lambda x: x.float() * 1000),
    "gradient of a broadcast": ("sum", lambda x: x[0, 0].expand(1000) + 1),
    "custom function": ("pow", Amplify.apply),
    "in place on a view": ("mul", scale_a_view_in_place),
}
FAULTS = [
    pytest.param(phase, op, fault, id=name)
    for phase, faults in (("forward", FORWARD), ("backward", BACKWARD))
    for name, (op, fault) in faults.items()
]


def first_overflow(model, run=None, given=True):
    with watch(model if given else None) as seen:
        (model if run is None else run)().backward()
    return seen.first_overflow


def identify(overflow):
    return overflow.op.removeprefix("aten::").rstrip("_"), overflow.module, overflow.phase


@pytest.mark.parametrize("card", ["h100", "ascend910a"])
@pytest.mark.parametrize(("phase", "op", "fault"), FAULTS)
def test_names_the_op_module_and_phase(device, card, phase, op, fault):
    with ampdev.use_model(card):
        found = first_overflow(Planted(fault).to(device))
        ampdev.clear_overflow_flag()
    assert identify(found) == (op, NAME, phase)
    assert found.file == __file__


def in_forward(x):
    return (x * 300).mul_(300)


def in_backward(x):
    return (x - 1).sqrt()


BOTH_PHASES = pytest.mark.parametrize(
    ("fault", "expected"),
    [(in_forward, ("mul", NAME, "forward")), (in_backward, ("div", NAME, "backward"))],
    ids=["forward", "backward"],
)


def last_line(function):
    lines, first = inspect.getsourcelines(function)
    return first + len(lines) - 1


@BOTH_PHASES
@pytest.mark.parametrize("given", [True, False], ids=["model", "no model"])
@pytest.mark.parametrize("threads", [True, False], ids=["threads", "one thread"])
def test_names_the_line(device, fault, expected, given, threads):
    with torch.autograd.set_multithreading_enabled(threads):
        found = first_overflow(Planted(fault).to(device), given=given)
    assert (identify(found), found.line) == (expected, last_line(fault))


@BOTH_PHASES
@pytest.mark.parametrize("reentrant", [True, False])
def test_sees_through_checkpointing(device, fault, expected, reentrant):
    model = Planted(fault).to(device)
    found = first_overflow(
        model, lambda: checkpoint(model.body, model.weight, use_reentrant=reentrant).sum()
    )
    assert (identify(found), found.line) == (expected, last_line(fault))


@pytest.mark.slow
@BOTH_PHASES
@pytest.mark.parametrize("given", [True, False], ids=["model", "no model"])
def test_sees_through_compile(device, fault, expected, given):
    torch.compiler.reset()
    model = Planted(fault).to(device)
    compiled = torch.compile(model, fullgraph=True)
    found = first_overflow(model, compiled, given)
    op, name, phase = expected
    assert identify(found) == (op, name if given else f"_orig_mod.{name}", phase)
    assert (found.file, found.line) == (__file__, last_line(fault))


def test_gives_the_inputs_as_they_were_before_an_op_overwrote_them(device):
    x = torch.tensor([-2.0, 300.0], dtype=torch.half, device=device)
    with watch() as seen:
        x.mul_(x)
    found = seen.first_overflow
    assert [(i.name, i.low, i.high) for i in found.inputs] == [
        ("self", -2, 300),
        ("other", -2, 300),
    ]
    assert (found.dtype, found.module, found.code) == (torch.half, None, "x.mul_(x)")
    assert str(seen).startswith("First overflow: aten::mul")


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.float, torch.double])
@pytest.mark.parametrize("size", [1, 3, 15, 16, 17, 63, 140_001])
def test_no_value_escapes_wherever_it_lies(device, isa, dtype, size):
    for position in {0, size // 2, size - 1}:
        values = (torch.rand(size) + 1).to(dtype)
        values[position] = -3
        with watch() as seen:
            values.to(device).sqrt()
        (operand,) = seen.first_overflow.inputs
        assert (operand.low, operand.high) == (-3, values.max().item())
        assert seen.first_overflow.result.non_finite == ("nan",)


@pytest.mark.parametrize("options", [{"foreach": False}, {"foreach": True}], ids=str)
def test_puts_an_optimizers_fault_down_to_the_parameters_module(device, options):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)).to(device, torch.half)
    optimizer = torch.optim.Adam(model.parameters(), **options)
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    with watch(model) as seen:
        optimizer.step()
        model(torch.ones(2, dtype=torch.half, device=device))
        optimizer.state.clear()
        model[1].weight.grad.fill_(1e-4)  # Its square is zero in fp16, and so is Adam's epsilon.
        optimizer.step()
    found = seen.first_overflow
    assert "addcdiv" in found.op
    assert (found.module, found.phase, found.step) == ("1", "optimizer", 1)
    assert found.code == "optimizer.step()"


def test_puts_an_accumulated_gradient_down_to_the_parameters_module(device):
    model = nn.Sequential(nn.Linear(1, 1, bias=False)).to(device, torch.half)
    with watch(model) as seen:
        for _ in range(2):
            model(torch.full((1,), 40000.0, device=device).half()).backward()
    assert identify(seen.first_overflow) == ("add", "0", "backward")
    assert seen.first_overflow.code.endswith(".backward()")


@BOTH_PHASES
def test_raises_at_the_op_and_stops_watching(device, fault, expected):
    model = Planted(fault).to(device)
    with pytest.raises(NonFiniteError, match=NAME) as caught, watch(model, raise_on_overflow=True):
        model().backward()
    assert identify(caught.value.overflow) == expected
    assert model.weight.grad is None
    model().backward()
    assert model.weight.grad is not None


def test_watches_nest(device):
    model = Planted(in_forward).to(device)
    raising = watch(model, raise_on_overflow=True)
    with watch(model) as outer, contextlib.suppress(NonFiniteError), raising as inner:
        model()
    assert outer.first_overflow == inner.first_overflow is not None


def test_a_nan_that_no_overflow_made_is_traced_apart(device):
    model = Planted(lambda x: (x - torch.inf).softmax(1))
    with watch(model.to(device)) as seen:
        model().backward()
    assert seen.first_overflow is None
    assert identify(seen.first_nan) == ("_softmax", NAME, "forward")
    assert seen.advice.bf16_would_do is False


def test_names_a_module_by_its_path_and_class(device):
    with watch(model := Planted(in_forward).to(device)) as seen:
        model()
    assert (seen.first_overflow.module, seen.first_overflow.module_class) == (NAME, "Apply")
    assert f"in {NAME} (Apply), forward" in str(seen)
    assert f"Keep {NAME} (Apply) in fp32" in str(seen)


@pytest.mark.parametrize("fault", [in_forward, in_backward])
@pytest.mark.parametrize("folder", ["site-packages", "dist-packages"])
def test_gives_the_users_line_beside_that_of_an_installed_library(device, tmp_path, folder, fault):
    library = tmp_path / folder / "library.py"
    library.parent.mkdir()
    library.write_text(inspect.getsource(fault))
    installed = runpy.run_path(library)[fault.__name__]
    with watch(model := Planted(installed).to(device)) as seen:
        model().backward()
    found = seen.first_overflow
    assert (found.file, found.line) == (str(library), 2)
    assert (found.user_file, found.user_line) == (__file__, last_line(Apply))
    assert f"called from {__file__}:{found.user_line}  return self.function(x)" in str(seen)


@pytest.mark.parametrize("foreach", [False, True])
def test_a_step_that_spoils_every_parameter_searches_them_once(device, monkeypatch, foreach):
    model = nn.Sequential(*(nn.Linear(2, 2) for _ in range(20))).to(device, torch.half)
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    monkeypatch.setattr(module_names, "_starts_at", probe := Mock(wraps=module_names._starts_at))
    with watch(model) as seen:
        torch.optim.Adam(model.parameters(), foreach=foreach).step()
    assert all(parameter.isnan().all() for parameter in model.parameters())
    assert (seen.first_overflow.module, seen.first_overflow.module_class) == ("0", "Linear")
    assert probe.call_count <= 40

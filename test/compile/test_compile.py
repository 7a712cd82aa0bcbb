import copy
import functools

import pytest
import torch
from support import run_python
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.checkpoint import create_selective_checkpoint_contexts as selective_contexts

import torch_ampdev
from torch_ampdev import amp


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()


def graph_count():
    return torch._dynamo.utils.counters["stats"]["unique_graphs"]


def assert_equal(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def assert_compiles_to_eager(function, *inputs, fullgraph=True, **options):
    torch.manual_seed(1)
    expected = function(*inputs)
    torch.manual_seed(1)
    assert_equal(torch.compile(function, fullgraph=fullgraph, **options)(*inputs), expected)
    assert graph_count() > 0


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.project, self.drop = nn.LayerNorm(8), nn.Linear(8, 24), nn.Dropout(0.3)

    def forward(self, x):
        heads = self.project(self.norm(x)).unsqueeze(1).chunk(3, dim=-1)
        attended = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        return self.drop(nn.functional.gelu(attended.squeeze(1)))


@pytest.mark.parametrize("dtype", [None, torch.half, torch.bfloat16])
def test_forward_and_backward_are_eagers_to_the_bit(device, dtype):
    model, x = Block().to(device), torch.randn(2, 5, 8, device=device)

    def step(module):
        torch.manual_seed(1)
        with torch.autocast(device, dtype, enabled=dtype is not None):
            output = module(x)
        return output, torch.autograd.grad(output.sum(), list(model.parameters()))

    compiled = step(torch.compile(model, fullgraph=True))
    assert_equal(compiled, step(model))
    assert compiled[0].dtype == (dtype or torch.float32)
    assert graph_count() == 1


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"mode": mode}
            for mode in ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
        ),
        {"options": {"triton.cudagraphs": True, "epilogue_fusion": False}},
        {"options": {"cpp_wrapper": True}},
        {"backend": "inductor", "dynamic": False},
        {"backend": "aot_eager"},
    ],
    ids=str,
)
def test_every_mode_is_accepted(device, options):
    torch.compiler.cudagraph_mark_step_begin()
    assert_compiles_to_eager(lambda x: (x @ x).sin(), torch.randn(3, 3, device=device), **options)


def test_an_unknown_option_is_still_refused():
    with pytest.raises(RuntimeError, match="Unexpected optimization option"):
        torch.compile(torch.sin, options={"no_such_option": True})


def test_an_intermediate_overflows_as_in_eager(device):
    compiled = torch.compile(lambda x: x * 1000 / 1000, fullgraph=True)
    x = torch.tensor([1, 100], dtype=torch.half, device=device)
    assert compiled(x).tolist() == [1, torch.inf]
    with torch.ampdev.use_model("ascend910a"):
        torch.ampdev.clear_overflow_flag()
        assert compiled(x).tolist() == [1, 65.5]
        assert torch.ampdev.get_overflow_flag()
        torch.ampdev.clear_overflow_flag()


def test_one_graph_serves_dynamic_shapes(device):
    model = Block().to(device).eval()
    compiled = torch.compile(model, dynamic=True, fullgraph=True)
    for length in (3, 5, 7):
        x = torch.randn(2, length, 8, device=device)
        assert_equal(compiled(x), model(x))
    assert graph_count() == 1


@pytest.mark.parametrize("breaks", [False, True])
@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
@pytest.mark.parametrize("spelling", ["torch", "ours"])
def test_autocast_inside_the_graph(device, spelling, dtype, breaks):
    def product(x):
        before = x @ x
        if breaks:
            torch._dynamo.graph_break()
        with torch.autocast(device, dtype) if spelling == "torch" else amp.autocast(dtype=dtype):
            if breaks:
                torch._dynamo.graph_break()
            inside = x @ x
        return before, inside, x @ x

    assert_compiles_to_eager(product, torch.randn(3, 3, device=device), fullgraph=not breaks)
    assert not torch.is_autocast_enabled(device)


def test_control_flow_operators(device):
    def choose(x):
        return torch.cond(x.sum() > 0, lambda x: x @ x, lambda x: x.sin(), (x,))

    x = torch.ones(3, 3, device=device, requires_grad=True)
    result = torch.compile(choose, fullgraph=True)(x)
    assert_equal(result, x @ x)
    assert_equal(torch.autograd.grad(result.sum(), x)[0], torch.full_like(x, 6))


def test_a_graph_with_no_device_input(device):
    assert_compiles_to_eager(lambda x: x + torch.rand(3, device=device).cpu(), torch.ones(3))


def test_a_graph_break(device):
    def branch(x):
        return x.cos() if x.sum().item() > 0 else x.sin()

    assert_compiles_to_eager(branch, torch.ones(3, device=device), fullgraph=False)


def test_streams_and_device_guards_inside_the_graph(device):
    module = torch.get_device_module(device)
    side = module.Stream()

    def on_side_stream(x):
        side.wait_stream(module.current_stream())
        with module.stream(side):
            y = x + 1
        module.current_stream().wait_stream(side)
        module.synchronize()
        with module.device(1):
            return y, torch.ones(1, device=device)

    assert_compiles_to_eager(on_side_stream, torch.ones(3, device=device), fullgraph=False)


def on_the_default_stream(module, side, x):
    with module.default_stream(x.device):
        y = x + 1
    with module.stream(module.default_stream(x.device)):
        return y * 2


def offloading(module, side, x):
    module.default_stream(x.device).wait_stream(side)
    with side:
        y = x.to("cpu", non_blocking=True)
    module.synchronize()
    return (y + 1).to(x.device) * 2


def with_new_streams_and_events(module, side, x):
    own = module.Stream(x.device)
    with module.stream(own):
        y = x + 1
    module.current_stream().wait_event(own.record_event())
    return y * 2


def in_one_graph(module, side, x):
    with module.stream(side), torch.ampdev.stream(None):
        return x + 1


@pytest.mark.filterwarnings("ignore:A race")  # in_one_graph cannot wait without a second graph.
@pytest.mark.parametrize(
    "program",
    [
        on_the_default_stream,
        offloading,
        with_new_streams_and_events,
        in_one_graph,
    ],
)
def test_streams_work_in_compiled_code_and_are_restored(device, program):
    module = torch.get_device_module(device)
    inputs = module, module.Stream(), torch.ones(3, device=device)
    module.synchronize()
    assert_compiles_to_eager(program, *inputs, fullgraph=program is in_one_graph)
    assert module.current_stream() == module.default_stream()


@pytest.mark.parametrize("saved", [None, [torch.ops.aten.addmm.default]], ids=["all", "selective"])
def test_checkpointing_replays_dropout_and_autocast(device, saved):
    options = {"context_fn": functools.partial(selective_contexts, saved)} if saved else {}
    model, x = Block().to(device), torch.randn(2, 5, 8, device=device, requires_grad=True)

    def gradient(function):
        torch.manual_seed(1)
        with torch.autocast(device):
            return torch.autograd.grad(function(x).sum(), x)

    compiled = torch.compile(
        lambda x: checkpoint(model, x, use_reentrant=False, **options), fullgraph=True
    )
    assert_equal(gradient(compiled), gradient(model))


@pytest.mark.parametrize(
    ("name", "options"), [("SGD", {"momentum": 0.9}), ("AdamW", {}), ("AdamW", {"fused": True})]
)
def test_a_compiled_optimizer_steps_as_eager(device, name, options):
    eager = nn.Linear(4, 4).to(device)
    compiled, x = copy.deepcopy(eager), torch.randn(3, 4, device=device)
    for model, wrap in [(eager, lambda step: step), (compiled, torch.compile)]:
        optimizer = getattr(torch.optim, name)(model.parameters(), lr=0.1, **options)
        step = wrap(lambda optimizer=optimizer: optimizer.step())
        for _ in range(2):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            step()
    assert_close(compiled.state_dict(), eager.state_dict())
    assert graph_count() > 0 or options.get("fused")


def test_a_compiled_training_step_skips_an_overflow(device):
    model = nn.Linear(4, 4).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scaler = torch.amp.GradScaler(device, init_scale=2.0**16)

    @torch.compile
    def step(x):
        optimizer.zero_grad()
        with torch.autocast(device):
            loss = model(x).float().sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    before, x = model.bias.detach().clone(), torch.ones(1, 4, device=device)
    step(x)
    assert_equal(model.bias.detach(), before)
    step(x)
    assert_close(model.bias.detach(), before - 0.1)
    assert scaler.get_scale() == 2.0**15


def test_ahead_of_time_compilation_is_refused(device, tmp_path):
    program = torch.export.export(nn.ReLU(), (torch.ones(2, device=device),))
    with pytest.raises(NotImplementedError, match="AOTInductor cannot compile"):
        torch._inductor.aoti_compile_and_package(program, package_path=str(tmp_path / "a.pt2"))


def test_the_notice_is_given_once(device, capsys):
    torch_ampdev.compile._announce.cache_clear()
    for function in (lambda x: x + 1, lambda x: x + 2):
        torch.compile(function)(torch.ones(1, device=device))
    assert capsys.readouterr().err.count("torch.compile runs the traced graph") == 1


def test_importing_the_package_does_not_import_the_compiler():
    run_python("""
        import sys, torch_ampdev
        assert not {"torch._dynamo", "torch._inductor"} & set(sys.modules)
    """)


@pytest.mark.slow
def test_cpu_tensors_are_still_compiled_by_inductor():
    from torch._inductor.utils import run_and_get_code

    x = torch.tensor([1, 100], dtype=torch.half)
    result, (code,) = run_and_get_code(torch.compile(lambda x: x * 1000 / 1000), x)
    assert "cpp_fused" in code
    assert result.tolist() == [1, 100]

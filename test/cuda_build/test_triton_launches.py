"""Triton's language, launches and tools, as on a GPU."""

import collections
import concurrent.futures
import os
import sys

import pytest
import torch
import triton
import triton.language as tl
from support import run_python
from triton.tools.tensor_descriptor import TensorDescriptor

from torch_ampdev import HazardWarning, ampdev

pytestmark = pytest.mark.filterwarnings("error::torch_ampdev.HazardWarning")


@triton.jit
def add(x, y, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < count) + tl.load(y + at, at < count), at < count)


def blocks(count):
    return lambda meta: (triton.cdiv(count, meta["BLOCK"]),)


def tuned(kernel, **options):
    configs = [triton.Config({"BLOCK": size}) for size in (16, 32)]
    return triton.autotune(configs, key=["count"], **options)(kernel)


@pytest.fixture
def x(device):
    return torch.randn(40, device=device)


def test_a_graph_replays_a_kernel_on_the_same_addresses(x):
    graph = ampdev.CUDAGraph()
    with ampdev.graph(graph):
        out = torch.empty_like(x)
        add[blocks(40)](x, x * 2, out, 40, BLOCK=16)
    for _ in range(2):
        x.normal_()
        graph.replay()
        assert torch.equal(out, x + x * 2)


def test_reduce_overhead_replays_a_kernel(x):
    @torch.compile(mode="reduce-overhead")
    def triple(x):
        out = torch.empty_like(x)
        add[(3,)](x, x * 2, out, 40, BLOCK=16)
        return out

    for _ in range(4):
        assert torch.equal(triple(x.normal_()), x + x * 2)


def test_a_kernel_writes_through_a_view_and_leaves_the_rest(x):
    out = torch.zeros(50, device=x.device)
    add[blocks(40)](x, x, out[5:], 40, BLOCK=16)
    assert torch.equal(out, torch.nn.functional.pad(2 * x, (5, 5)))


def test_scalars_have_the_types_that_the_compiler_gives_them(device):
    @triton.jit
    def kernel(half, out, scale, flag, count):
        tl.store(out, tl.load(half) * scale)
        tl.store(out + 1, flag & (count > 2))
        for i in range(-3, count, 8):
            HALF: tl.constexpr = 2
            tl.atomic_add(out + 2, (i // HALF).to(tl.float32))
        tl.store(out + 3, tl.sum(tl.where(not flag or count > 9, 1, tl.arange(0, 4))))
        tl.store(out + 4, min(count, 4))

    out = torch.zeros(5, device=device)
    kernel[(1,)](torch.tensor(6e4, device=device).half(), out, 2.0, True, 6)
    assert out.tolist() == [12e4, 1, -1 + 2, 6, 4]


@pytest.mark.filterwarnings("ignore:Logical operators")
def test_and_works_on_each_element(device):
    @triton.jit
    def kernel(out):
        at = tl.arange(0, 4)
        tl.store(out + at, at > 0 and at < 3)

    out = torch.zeros(4, device=device)
    kernel[(1,)](out)
    assert out.tolist() == [0, 1, 1, 0]


def test_tuples_none_and_early_returns_work(device):
    @triton.jit
    def kernel(place, bias):
        if tl.program_id(1) == 1:
            return
        value = 0
        while value < 300:
            value += 1
        if bias is None:
            tl.store(place.out + tl.program_id(0) * place.stride + tl.program_id(1), value)

    out = torch.zeros(2, 3, device=device)
    kernel[(2, 3)](collections.namedtuple("Place", "out stride")(out, 3), None)
    assert out.tolist() == [[300, 0, 300]] * 2


def test_a_table_of_addresses_reaches_other_tensors(x):
    @triton.jit
    def kernel(table):
        tl.store(tl.load(table).to(tl.pointer_type(tl.float32)) + 1, 7.0)

    kernel[(1,)](torch.tensor([x.data_ptr()], device=x.device))
    assert x[1] == 7


def test_descriptors_pad_what_they_load_and_clip_what_they_store(device):
    @triton.jit
    def kernel(source, padded, total):
        block = source.load([0, 0])
        padded.store([0, 0], block)
        total.atomic_add([0, 0], block)

    x = torch.randn(5, 8, device=device).bfloat16()
    padded, total = x.new_zeros(8, 8), x.clone()
    descriptors = (TensorDescriptor.from_tensor(t, [8, 8], "nan") for t in (x, padded, total))
    kernel[(1,)](*descriptors)
    assert torch.equal(padded[:5], x) and padded[5:].isnan().all()
    assert torch.equal(total, 2 * x)


def test_a_cpu_tensor_is_refused_unless_pinned(x):
    out = torch.zeros(40)
    with pytest.raises(ValueError, match=r"Pointer argument \(at 2\) .* \(cpu tensor\?\)"):
        add[blocks(40)](x, x, out, 40, BLOCK=16)
    out = out.pin_memory()
    add[blocks(40)](x, x, out, 40, BLOCK=16)
    assert torch.equal(out, 2 * x.cpu())


def test_a_tensor_of_another_device_is_a_hazard(x):
    with ampdev.device(1), pytest.warns(HazardWarning, match="without peer access"):
        add[blocks(40)](x, x, x, 40, BLOCK=16)


def test_a_store_just_outside_a_tensor_is_a_hazard_at_the_kernels_line(x):
    out, line = torch.zeros(24, device=x.device), add.fn.__code__.co_firstlineno + 3
    with pytest.warns(HazardWarning, match=rf"add \(.*launches.py:{line}\) writes outside"):
        add[blocks(40)](x, x, out, 28, BLOCK=16)
    assert torch.equal(out, 2 * x[:24])


def test_an_access_far_outside_is_an_error_and_no_crash(x):
    with pytest.raises(RuntimeError, match="illegal memory access"):
        add[(1,)](x, x, x.new_empty(0), 40, BLOCK=16)


def test_a_grid_has_cudas_limits(x):
    add[(0,)](x, x, x.new_empty(0), 40, BLOCK=16)
    with pytest.raises(RuntimeError, match="invalid argument"):
        add[(1, 65536)](x, x, x, 40, BLOCK=16)


def test_the_compilers_errors_are_raised_for_the_card(x):
    with pytest.raises(triton.CompilationError, match="power of 2"):
        add[(1,)](x, x, x, 40, BLOCK=40)
    fp8 = x.to(torch.float8_e4m3fn)
    add[(1,)](x, x, fp8, 40, BLOCK=16)
    with ampdev.use_model("a100"), pytest.raises(triton.CompilationError, match="not supported"):
        add[(1,)](x, x, fp8, 40, BLOCK=16)


def test_an_assertion_is_checked_only_when_debugging(x):
    @triton.jit
    def kernel(x):
        assert tl.load(x) > 100, "too small"

    kernel[(1,)](x)
    with pytest.raises(torch.AcceleratorError, match=r"device-side assert .*\n.*too small"):
        kernel[(1,)](x, debug=True)


def test_inline_assembly_runs_if_it_is_one_function_and_is_refused_otherwise(x):
    @triton.jit
    def kernel(x, TEXT: tl.constexpr):
        tl.store(x, tl.inline_asm_elementwise(TEXT, "=f,f", [tl.load(x)], tl.float32, True, 1))

    expected = x[0].tanh()
    kernel[(1,)](x, "tanh.approx.f32 $0, $1;")
    torch.testing.assert_close(x[0], expected)
    with pytest.raises(NotImplementedError, match=r"inline assembly.* emulated GPU"):
        kernel[(1,)](x, "neg.f32 $0, $1;")


def test_a_lock_works_and_waiting_for_a_later_program_is_an_error(device):
    @triton.jit
    def kernel(lock, total, releases):
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(total, tl.load(total) + 1)
        tl.atomic_xchg(lock, 0, releases)

    lock, total = (torch.zeros(1, dtype=torch.int32, device=device) for _ in range(2))
    kernel[(3,)](lock, total, True)
    assert total == 3
    with pytest.raises(NotImplementedError, match="waits for a later program"):
        kernel[(3,)](lock, total, False)


def test_threads_launch_at_once(x):
    def double(y):
        add[blocks(40)](y, y, y, 40, BLOCK=16)
        return y

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(double, [x * i for i in range(16)]))
    assert all(torch.equal(y, x * i * 2) for i, y in enumerate(results))


@pytest.mark.parametrize(("options", "factor"), [({"restore_value": ["x"]}, 2), ({}, 4)])
def test_autotuning_runs_a_kernel_again_as_on_a_gpu(x, options, factor):
    expected = factor * x
    tuned(add, **options)[blocks(40)](x, x, x, 40)
    assert torch.equal(x, expected)


def test_autotuning_takes_the_first_config_that_fits_the_card(device):
    @triton.jit
    def kernel(x, ROWS: tl.constexpr):
        at = tl.arange(0, ROWS)[:, None] * 128 + tl.arange(0, 128)
        tl.store(x + at, tl.gather(tl.load(x + at), (at + 1) % ROWS, 0))

    x = torch.ones(256, 128, device=device)
    configs = [triton.Config({"ROWS": rows}, num_warps=32) for rows in (256, 32, 16)]
    tuner = triton.autotune(configs, key=[])(kernel)
    with ampdev.use_model("t4"):
        with pytest.raises(triton.OutOfResources, match="shared memory"):
            kernel[(1,)](x, ROWS=256, num_warps=32)
        tuner[(1,)](x)
    assert tuner.best_config is configs[1]


def test_heuristics_warm_up_and_benchmarks_work(x):
    out = torch.zeros_like(x)
    compiled = add.warmup(x, x, out, 40, BLOCK=64, grid=(1,))
    assert not out.any()
    compiled[(1, 1, 1)](x, x, out, 40, 64)
    assert torch.equal(out, 2 * x) and 0 < compiled.n_regs < 256
    kernel = triton.heuristics({"BLOCK": lambda given: triton.next_power_of_2(given["count"])})(add)
    assert triton.testing.do_bench(lambda: kernel[(1,)](x, -x, out, 40), warmup=1, rep=1) > 0
    assert not out.any()


@torch.library.triton_op("ampdev_test::add", mutates_args=())
def add_op(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    torch.library.wrap_triton(add)[blocks(x.numel())](x, y, out, x.numel(), BLOCK=16)
    return out


add_op.register_autograd(lambda context, upstream: (upstream, upstream))
tuned_add = tuned(add)


class Add(torch.autograd.Function):
    @staticmethod
    def forward(context, x, y):
        out = torch.empty_like(x)
        tuned_add[blocks(x.numel())](x, y, out, x.numel())
        return out

    @staticmethod
    def backward(context, upstream):
        out = torch.empty_like(upstream)
        add[(3,)](upstream, torch.zeros_like(upstream), out, upstream.numel(), BLOCK=16)
        return out, out


@pytest.mark.parametrize("backend", [None, "inductor", "aot_eager"])
@pytest.mark.parametrize("function", [add_op, Add.apply], ids=["triton_op", "Function"])
def test_a_kernel_runs_in_a_compiled_graph_under_autocast(x, function, backend):
    def model(x):
        return function(x, x.sin()) * 3

    compiled = torch.compile(model, fullgraph=True, backend=backend) if backend else model
    with torch.autocast(x.device.type):
        result = compiled(x.requires_grad_())
    torch.testing.assert_close(result, (x + x.sin()) * 3)
    torch.testing.assert_close(*torch.autograd.grad(result.sum(), x), (1 + x.cos()) * 3)


def test_dynamo_leaves_the_interpreter_alone_after_a_graph_break(x):
    compiled = add.warmup(x, x, x, 40, BLOCK=64, grid=(1,))
    launch, graphs, expected = compiled[(1, 1, 1)], [], 2 * x.sin()

    @torch.compile(backend=lambda graph, inputs: graphs.append(graph) or graph)
    def model(x):
        y = x.sin()
        launch(y, y, y, 40, 64)
        return y

    assert torch.equal(model(x), expected)
    assert len(graphs) == 1


def test_a_library_that_asks_torch_is_told_of_no_triton(x):
    def choose(x):
        return x + 1 if torch.utils._triton.has_triton() else x - 1

    assert torch.equal(choose(x), x - 1)
    assert torch.equal(torch.compile(choose, fullgraph=x.is_cuda)(x), x - 1)


def test_tritons_plain_interpreter_warns_of_bf16():
    source = f"""
        import runpy, torch, torch_ampdev
        add = runpy.run_path({__file__!r})["add"]
        x = torch.ones(4, device=torch_ampdev.device_type)
        add[(1,)](x, x, x, 4, BLOCK=4)
        assert x.tolist() == [2] * 4
        add[(1,)](x, x, x.bfloat16(), 4, BLOCK=4)
    """
    result = run_python(source, TRITON_INTERPRET="1", PYTHONPATH=os.pathsep.join(sys.path))
    assert result.stderr.count("computes wrongly in bf16") == 1


def test_an_untried_release_of_triton_imports_and_refuses_to_launch():
    source = """
        import importlib, triton
        triton.__version__ = "4.0.0"
        import torch_ampdev._compat.triton as compat
        importlib.reload(compat)
        triton.runtime.driver.active
    """
    result = run_python(source, check=False)
    assert "this is Triton 4.0.0" in result.stderr

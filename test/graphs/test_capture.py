"""Beyond the recorded `graphs` suite: both identities, and eager runs as the reference."""

import copy
import gc
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from conformance.databases import op_db, samples_of
from conformance.passes import sampled
from torch import nn
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

from torch_ampdev import _C, HazardWarning, fp8

pytestmark = pytest.mark.filterwarnings("error::torch_ampdev.HazardWarning")


def assert_equal(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def test_a_capture_computes_nothing(capture, device):
    x = torch.arange(1.0, 5, device=device)
    graph, y = capture(lambda: x.add_(1) * 3)
    assert x.tolist() == [1, 2, 3, 4]
    assert y.tolist() != [6, 9, 12, 15]
    graph.replay()
    graph.replay()
    assert (x.tolist(), y.tolist()) == ([3, 4, 5, 6], [9, 12, 15, 18])


def test_what_the_inputs_hold_during_a_capture_does_not_matter(capture, device):
    table, index = torch.arange(4, device=device), torch.full((2,), 99, device=device)
    divisor = torch.zeros_like(index)
    graph, y = capture(lambda: table[index] // divisor)
    index.fill_(3)
    divisor.fill_(2)
    graph.replay()
    assert y.tolist() == [1, 1]
    index.fill_(99)
    with pytest.raises(torch.AcceleratorError, match="device-side assert"):
        graph.replay()
    _C.forget_failed_assert()


def test_a_capture_sets_no_overflow_flag(capture, device):
    x = torch.full((2,), 6e4, device=device, dtype=torch.half)
    with torch.ampdev.use_model("ascend910a"):
        graph, y = capture(lambda: x * 2)
        assert not torch.ampdev.get_overflow_flag()
        graph.replay()
        assert torch.ampdev.get_overflow_flag()
        torch.ampdev.clear_overflow_flag()
    assert y.tolist() == [65504, 65504]


def test_a_wrong_shape_raises_during_the_capture(capture, device):
    x = torch.ones(4, device=device)
    with pytest.raises(RuntimeError, match="must match the size"):
        capture(lambda: x.neg().add_(x[:3]))


def test_a_tensor_that_grows_in_a_capture_keeps_its_values(capture, device):
    x = torch.arange(4.0, device=device)
    graph, y = capture(lambda: torch.add((x * 2).resize_(1000)[:4], 1, out=x.new_empty(0)))
    graph.replay()
    assert y.tolist() == [1, 3, 5, 7]


def test_temporaries_share_the_pool_and_the_pool_ends_with_its_graph(capture, gpu, device):
    def chain():
        y = x
        for _ in range(20):
            y = y + 1
            addresses.add(y.data_ptr())
        return y

    x, addresses = torch.zeros(1 << 18, device=device), set()
    graph, y = capture(chain)
    allocated = gpu.memory_allocated()
    graph.replay()
    assert (len(addresses), gpu.memory_allocated()) == (2, allocated)
    del graph
    gpu.empty_cache()
    assert y.eq(20).all()
    reserved = gpu.memory_reserved()
    del y
    gpu.empty_cache()
    assert gpu.memory_reserved() < reserved


def test_a_side_stream_allocates_in_the_pool(capture, gpu, device):
    def forked():
        side.wait_stream(gpu.current_stream())
        with gpu.stream(side):
            y = (x + 1) * 2
        gpu.current_stream().wait_stream(side)
        return y + 1

    x, side = torch.zeros(4, device=device), gpu.Stream()
    graph, y = capture(forked)
    others = [torch.zeros(4, device=device) for _ in range(20)]
    graph.replay()
    assert y.tolist() == [3] * 4
    assert not torch.cat(others).any()


def test_another_private_pool_inside_a_capture_is_not_given_away(capture, device):
    def in_pool():
        _C.open_route(0, (0, 10**9), True, False)
        doubled = x * 2
        _C.close_route(0, (0, 10**9))
        _C.release_pool(0, (0, 10**9))
        return doubled + 1

    x = torch.ones(4, device=device)
    graph, y = capture(in_pool)
    others = [torch.zeros(4, device=device) for _ in range(20)]
    graph.replay()
    assert y.tolist() == [3] * 4
    assert not torch.cat(others).any()


def test_a_replay_on_freed_memory_is_a_hazard_and_no_crash(capture, gpu, device):
    inputs = [torch.ones(1 << 20, device=device)]
    graph, _ = capture(lambda: inputs[0].add_(1).sum())
    inputs.clear()
    gpu.empty_cache()
    with pytest.warns(HazardWarning, match="freed memory: 4194304 bytes that its add uses"):
        graph.replay()


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_graph_that_is_dropped_ends_its_capture(capture, gpu, device):
    x = torch.ones(2, device=device)
    gpu.synchronize()
    with gpu.stream(gpu.Stream()):
        graph = gpu.CUDAGraph()
        graph.capture_begin()
        assert gpu.is_current_stream_capturing()
        del graph
        gc.collect()
        assert (x + 1).tolist() == [2, 2]


def test_a_sync_spoils_the_capture_and_says_what_waited(capture, device):
    x = torch.ones(2, device=device)
    with pytest.raises(torch.AcceleratorError, match="previous error during capture") as raised:
        capture(x.nonzero)
    assert "nonzero makes the host wait" in str(raised.value.__context__)


def test_the_default_stream_cannot_join_a_capture(capture, gpu):
    with pytest.raises(torch.AcceleratorError) as raised:
        capture(lambda: gpu.default_stream().wait_stream(gpu.current_stream()))
    assert "legacy stream" in str(raised.value.__context__)


def test_a_mask_can_be_assigned_a_number(capture, device):
    x = torch.arange(4.0, device=device)
    graph, _ = capture(lambda: x.__setitem__(x > 1, 0))
    graph.replay()
    assert x.tolist() == [0, 1, 0, 0]


def test_an_optimizer_must_be_capturable(capture, device):
    weight = nn.Parameter(torch.ones(2, device=device))
    weight.grad = torch.ones_like(weight)
    with pytest.raises(RuntimeError, match="capturable is False"):
        capture(lambda: (weight.neg(), torch.optim.Adam([weight]).step()))


def test_fp8_is_refused(capture, device):
    layer, _ = fp8.initialize(nn.Sequential(nn.Linear(16, 16)).to(device))
    x = torch.ones(16, 16, device=device)
    with pytest.raises(NotImplementedError, match="scales are on the host"):
        capture(lambda: layer(x + 1))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(16, 2, 16, dropout=0.3, batch_first=True)

    def forward(self, x):
        return checkpoint(self.layer, x, use_reentrant=False)


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


MODELS = {
    "attention": Attention,
    "lstm": lambda: Recurrent(16, 16, num_layers=2, dropout=0.3),
    "convolution": lambda: nn.Sequential(
        nn.Conv1d(8, 8, 3), nn.BatchNorm1d(8), nn.MaxPool1d(2), nn.Dropout()
    ),
}


@pytest.mark.filterwarnings("ignore:This instance was constructed with capturable")
@pytest.mark.parametrize("name", MODELS)
def test_replayed_training_has_eager_s_bits(capture, gpu, device, name):
    def train(is_graphed):
        def step():
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16, cache_enabled=False):
                model(x).float().square().mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()

        torch.manual_seed(0)
        model, x = MODELS[name]().to(device), torch.randn(2, 8, 16, device=device)
        optimizer = torch.optim.AdamW(model.parameters(), capturable=True)
        step()
        run = capture(step)[0].replay if is_graphed else step
        for _ in range(3):
            x.normal_()
            run()
        return model.state_dict(), gpu.get_rng_state()

    assert_equal(train(is_graphed=True), train(is_graphed=False))


@pytest.mark.filterwarnings("ignore:The AccumulateGrad")
def test_graphed_callables(capture, gpu, device):
    eager = nn.Sequential(nn.Linear(8, 8), nn.Sequential(nn.GELU(), nn.Linear(8, 2))).to(device)
    samples = [(torch.zeros(4, 8, device=device, requires_grad=needs),) for needs in (False, True)]
    graphed = nn.Sequential(
        *gpu.make_graphed_callables(tuple(copy.deepcopy(eager)), tuple(samples))
    )
    for _ in range(2):
        x = torch.randn(4, 8, device=device)
        for model in (eager, graphed):
            model.zero_grad()
            model(x).square().sum().backward()
        assert_equal([p.grad for p in graphed.parameters()], [p.grad for p in eager.parameters()])
    with torch.autocast(device), pytest.raises(RuntimeError, match="autocast caching"):
        gpu.make_graphed_callables(torch.relu, samples[0])


def test_a_draw_keeps_the_state_that_its_generator_had(gpu, device):
    default, other = gpu.default_generators[0], torch.Generator(device).manual_seed(7)
    own, graph = default.graphsafe_get_state(), gpu.CUDAGraph()
    graph.register_generator_state(other)
    with gpu.graph(graph):
        default.graphsafe_set_state(other)
        y = torch.rand(4, device=device)
        default.graphsafe_set_state(own)
    reference = torch.Generator(device).manual_seed(7)
    for _ in range(2):
        graph.replay()
        assert_equal(y, torch.rand(4, device=device, generator=reference))
    assert default.get_offset() == 0


def test_grouped_products_read_their_offsets_at_replay(capture, device):
    a, b = torch.randn(32, 16, device=device), torch.randn(2, 16, 16, device=device)
    a, b, ends = a.bfloat16(), b.bfloat16(), torch.zeros(2, dtype=torch.int32, device=device)
    graph, y = capture(lambda: torch._grouped_mm(a, b, ends))
    ends.copy_(torch.tensor([8, 32]))
    graph.replay()
    assert_equal(y, torch.cat([a[:8] @ b[0], a[8:] @ b[1]]))


def test_debug_dump_lists_the_ops(gpu, device, tmp_path):
    graph, x = gpu.CUDAGraph(), torch.ones(2, device=device)
    graph.enable_debug_mode()
    with gpu.graph(graph):
        F.silu(x)
    graph.debug_dump(tmp_path / "graph.dot")
    assert "aten::silu" in (tmp_path / "graph.dot").read_text()


# Their results hold no values, or their samples reach past what a move to the device keeps.
UNDEFINED = ("empty", "new_empty", "resize", "as_strided", "torch.ops.aten._")
LEFT_OUT = (*UNDEFINED, "unique")  # Along a dimension, it waits unseen by the debug mode.
OPS = {op.full_name: op for op in op_db if op.dtypes and not op.full_name.startswith(LEFT_OUT)}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", sampled(list(OPS), 0.05, "graphs"))
def test_an_op_that_never_waits_replays_as_it_runs(capture, gpu, device, name):
    op = OPS[name]
    dtype = next(t for t in (torch.float32, torch.int64, *op.dtypes) if t in op.dtypes)
    for sample in samples_of(op, dtype, 3):
        given = (sample.input, *sample.args), sample.kwargs
        args, kwargs = tree_map_only(torch.Tensor, lambda x: x.to(device), given)
        kwargs |= {"device": device} if "device" in kwargs else {}
        spare_args, spare_kwargs = tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
        try:
            gpu.set_sync_debug_mode("error")
            torch.manual_seed(42)  # As op_db's wrappers of random ops do.
            expected = op.op(*spare_args, **spare_kwargs)
        except Exception:
            continue
        finally:
            gpu.set_sync_debug_mode("default")
        torch.manual_seed(42)
        graph, result = capture(partial(op.op, *args, **kwargs))
        torch.manual_seed(42)
        graph.replay()
        gpu.synchronize()  # A copy to the CPU may not have blocked.
        assert_equal(result, expected)


def test_a_replay_can_race_and_a_capture_cannot(gpu, device):
    x, side, graph = torch.zeros(4, device=device), gpu.Stream(), gpu.CUDAGraph()
    with gpu.graph(graph):
        y = x.add_(1) * 2
        with gpu.stream(side):
            x.fill_(2)
    gpu.synchronize()
    graph.replay()
    with gpu.stream(side), pytest.warns(HazardWarning, match="A race"):
        y.sum()

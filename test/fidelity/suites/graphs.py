"""CUDA graphs: what a capture freezes, what a replay repeats, and what a capture forbids."""

from functools import partial
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from fidelity.kit import BF16, F16, add, attempt, case, data, fill
from torch import nn

# None is destroyed: doing so during another's capture, or after a failed one, can end the process.
GRAPHS = []


def new_graph():
    GRAPHS.append(torch.cuda.CUDAGraph())
    return GRAPHS[-1]


def warm_up(function, times=3):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(times):
            function()
    torch.cuda.synchronize()


def capture(function, **options):
    """A graph of the function, and its static result."""
    graph = new_graph()
    with torch.cuda.graph(graph, **options):
        result = function()
    return graph, result


def replays(graph, result, times=3):
    seen = []
    for _ in range(times):
        graph.replay()
        seen.append(result.detach().clone())
    return seen


def outcome(function):
    """Only whether a call worked, since reading its result may be illegal or meaningless."""
    result = attempt(function)
    return result if isinstance(result, Exception) else "ok"


def ramp():
    return torch.arange(4.0, device="cuda")


def network():
    return fill(nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 8))).cuda()


def offset():
    return torch.cuda.default_generators[0].get_offset()


# What is recorded, and what is frozen.


@case
def capture_does_not_execute():
    x = ramp()
    graph, _ = capture(lambda: x.add_(1))
    return {"after capture": x.clone(), "after replays": replays(graph, x)}


@case
def replay_reads_the_static_input():
    x = ramp()
    graph, y = capture(lambda: x * 2 + 1)
    first = replays(graph, y, 1)
    x.copy_(data(4))
    return {"first": first, "before the next replay": y.clone(), "second": replays(graph, y, 1)}


@case
def replay_ignores_a_rebound_input():
    x = ramp()
    captured = x.detach()
    graph, y = capture(lambda: x * 2)
    x.data = data(4)
    return replays(graph, y, 1), captured


@case
def replay_overwrites_the_kept_output():
    x, kept = ramp(), []
    graph, y = capture(lambda: x * 2)
    for value in (1, 2, 3):
        x.fill_(value)
        graph.replay()
        kept.append(y)
    return kept


@case(fresh=True)
def replay_reads_memory_that_was_freed_and_reused():
    inputs = [ramp()]
    address = inputs[0].data_ptr()
    graph, y = capture(lambda: inputs[0] * 2)
    inputs.clear()
    others = [torch.full((4,), 7.0, device="cuda") for _ in range(64)]
    return {
        "reused": any(other.data_ptr() == address for other in others),
        "result": replays(graph, y, 1),
    }


@case
def python_scalars_and_control_flow_are_frozen():
    x, state = ramp(), SimpleNamespace(factor=2.0, negate=False, calls=0)

    def step():
        state.calls += 1
        return -x if state.negate else x * state.factor

    graph, y = capture(step)
    state.factor, state.negate = 5.0, True
    return {"results": replays(graph, y, 2), "calls": state.calls}


@case
def cpu_scalars_are_frozen_and_gpu_scalars_are_not():
    x, on_cpu, on_gpu = ramp(), torch.tensor(2.0), torch.tensor(2.0, device="cuda")
    graph, y = capture(lambda: torch.stack([x * on_cpu, x * on_gpu]))
    on_cpu.fill_(5)
    on_gpu.fill_(5)
    return replays(graph, y, 1)


@case
def cpu_work_runs_once_at_capture():
    x, counter = ramp(), torch.zeros(1)
    graph, _ = capture(lambda: (x.add_(1), counter.add_(1)))
    return counter.clone(), replays(graph, x), counter


@case
def factories_run_again_on_replay():
    graph, y = capture(lambda: torch.zeros(4, device="cuda").add_(ramp()))
    return replays(graph, y)


@case
def replay_leaves_version_counters_alone():
    x = ramp()
    before = x._version
    graph, _ = capture(lambda: x.add_(1))
    captured = x._version
    replays(graph, x)
    return {"capture": captured - before, "replays": x._version - captured}


@case
def is_current_stream_capturing():
    x, other, ask = ramp(), torch.cuda.Stream(), torch.cuda.is_current_stream_capturing
    seen = {"before": ask()}
    with torch.cuda.graph(new_graph()):
        x.add_(1)
        seen |= {
            "during": ask(),
            "on the default stream": torch.cuda.current_stream() == torch.cuda.default_stream(),
        }
        with torch.cuda.stream(other):
            seen["on an unrelated stream"] = ask()
    return seen | {"after": ask()}


@case
def empty_graph_warns():
    graph, _ = capture(lambda: None)
    return outcome(graph.replay)


@case
def methods_before_capture():
    return {
        name: outcome(getattr(new_graph(), name))
        for name in ("replay", "pool", "reset", "instantiate")
    }


@case(fresh=True)
def reset_then_replay_and_capture_again():
    x = ramp()
    graph, _ = capture(lambda: x.add_(1))
    graph.reset()
    seen = {"replay after reset": outcome(graph.replay)}
    with torch.cuda.graph(graph):
        x.mul_(2)
    return seen | {"new graph": replays(graph, x, 2)}


@case(fresh=True)
def pinned_copies_are_repeated_on_replay():
    source, target = torch.ones(4).pin_memory(), torch.zeros(4).pin_memory()
    graph, _ = capture(
        lambda: target.copy_(source.to("cuda", non_blocking=True) * 2, non_blocking=True)
    )
    seen = [target.clone()]
    for value in (3, 4):
        source.fill_(value)
        graph.replay()
        torch.cuda.synchronize()
        seen.append(target.clone())
    return seen


@case(fresh=True)
def memory_of_private_and_shared_pools():
    x = torch.ones(1 << 20, device="cuda")

    def step():
        return (x + 1)[:4] * 2

    def growth(**options):
        before = torch.cuda.memory_reserved()
        return capture(step, **options), torch.cuda.memory_reserved() - before

    (first, y), first_bytes = growth()
    (shared, z), shared_bytes = growth(pool=first.pool())
    (private, _), private_bytes = growth()
    return {
        "reserved": [first_bytes, shared_bytes, private_bytes],
        "results": replays(first, y, 1) + replays(shared, z, 1),
        "same pool": [graph.pool() == first.pool() for graph in (shared, private)],
    }


@case(fresh=True)
def shared_pool_replayed_out_of_order_clobbers_an_output():
    x, pool = ramp(), torch.cuda.graph_pool_handle()
    first, y = capture(lambda: (x + 100) * 2, pool=pool)
    second, z = capture(lambda: x - 1, pool=pool)
    first.replay()
    in_order = replays(second, z, 1)
    first.replay()
    return {"first": y, "second, in order": in_order, "second, after the first ran again": z}


# Random numbers.

RANDOM = {
    "rand": lambda x: torch.rand_like(x),
    "randn": lambda x: torch.randn_like(x),
    "dropout": lambda x: F.dropout(x, 0.5),
    "two_draws": lambda x: torch.rand_like(x) + torch.bernoulli(x / 2),
}


def random_under_replay(draw):
    x = torch.ones(32, device="cuda")
    eager = [draw(x) for _ in range(3)]
    seen = {"eager offset": offset()}
    torch.manual_seed(0)
    graph, y = capture(lambda: draw(x))
    seen["offset after capture"] = offset()
    drawn = replays(graph, y)
    seen |= {
        "values": drawn,
        "offset after replays": offset(),
        "as eager": list(map(torch.equal, eager, drawn)),
    }
    torch.manual_seed(0)
    return seen | {"reseeding repeats": torch.equal(replays(graph, y, 1)[0], drawn[0])}


for name, draw in RANDOM.items():
    add(f"random_{name}", partial(random_under_replay, draw))


def own_generator(register):
    generator, graph = torch.Generator("cuda").manual_seed(5), new_graph()
    if register:
        graph.register_generator_state(generator)
    with torch.cuda.graph(graph):
        y = torch.rand(8, device="cuda", generator=generator)
    return {
        "values": replays(graph, y),
        "own offset": generator.get_offset(),
        "default offset": offset(),
    }


add("generator_registered", partial(own_generator, True), fresh=True)
add("generator_not_registered", partial(own_generator, False), fresh=True)


# Training.


def train(make_optimizer, dtype=None, scaled=False, schedule=False):
    """Three warm-up steps, then three more that are eager in one run and replayed in the other."""

    def run(graphed):
        model, x, target = network(), data(8, 16), data(8, 8, seed=1)
        optimizer, scaler = (
            make_optimizer(model.parameters()),
            torch.amp.GradScaler(init_scale=256.0, enabled=scaled),
        )
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5) if schedule else None

        def step():
            optimizer.zero_grad()
            with torch.autocast("cuda", dtype or F16, enabled=bool(dtype), cache_enabled=False):
                loss = F.mse_loss(model(x), target)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            return loss.detach()

        warm_up(step)
        graph, loss = capture(step) if graphed else (None, None)
        losses = []
        for seed in range(2, 5):
            x.copy_(data(8, 16, seed=seed))
            losses += replays(graph, loss, 1) if graphed else [step()]
            if scheduler:
                scheduler.step()
        return torch.stack(losses), model[2].weight.detach(), scaler.get_scale()

    eager, (losses, weight, scale) = run(False), run(True)
    return {
        "losses": losses,
        "weight": weight,
        "scale": scale,
        "as eager": torch.equal(eager[1], weight),
    }


def adam_with_a_tensor_rate(weights):
    return torch.optim.Adam(weights, torch.tensor(0.01, device="cuda"), capturable=True)


SGD, ADAM = partial(torch.optim.SGD, lr=0.1, momentum=0.9), partial(torch.optim.Adam, lr=0.01)
TRAINING = {
    "sgd": partial(train, SGD),
    "capturable_adam_in_bf16": partial(train, partial(ADAM, capturable=True), BF16),
    "fused_adam_with_scaler": partial(
        train, partial(ADAM, capturable=True, fused=True), F16, scaled=True
    ),
    "sgd_with_scaler": partial(train, SGD, F16, scaled=True),
    "adam_not_capturable": partial(train, ADAM),
    "fused_adam_not_capturable": partial(train, partial(ADAM, fused=True)),
    "scheduled_float_rate": partial(train, SGD, schedule=True),
    "scheduled_tensor_rate": partial(train, adam_with_a_tensor_rate, schedule=True),
}
for name, function in TRAINING.items():
    add(f"train_{name}", function, fresh=True, tolerance=2e-2)


@case(fresh=True, tolerance=2e-2)
def scaler_steps_outside_the_graph():
    model, x, scaler = network(), data(8, 16), torch.amp.GradScaler(init_scale=2.0**24)
    optimizer = SGD(model.parameters())

    def backward():
        optimizer.zero_grad()
        with torch.autocast("cuda", cache_enabled=False):
            loss = model(x).float().square().mean()
        scaler.scale(loss).backward()

    warm_up(backward)
    graph, _ = capture(backward)
    scales = []
    for _ in range(8):
        graph.replay()
        scaler.step(optimizer)
        scaler.update()
        scales.append(scaler.get_scale())
    return {"scales": scales, "weight": model[2].weight}


@case(fresh=True)
def autocast_cache_filled_before_capture_goes_stale():
    layer, x = fill(nn.Linear(16, 8, bias=False)).cuda(), data(8, 16)
    with torch.autocast("cuda"):
        warm_up(lambda: layer(x))
        graph, y = capture(lambda: layer(x))
        layer.weight.data.zero_()
        return {"sees the new weight": not replays(graph, y, 1)[0].any().item()}


@case(fresh=True)
def graphed_callable():
    eager, model = network(), torch.cuda.make_graphed_callables(network(), (data(8, 16),))
    x = data(8, 16, seed=1)
    y = model(x)
    y.square().sum().backward()
    eager(x).square().sum().backward()
    seen = {
        "output": y.detach().clone(),
        "grad": model[0].weight.grad.clone(),
        "node": type(y.grad_fn).__name__,
        "as eager": torch.equal(model[0].weight.grad, eager[0].weight.grad),
    }
    return seen | {
        "output is reused": model(x * 2).data_ptr() == y.data_ptr(),
        "smaller batch": attempt(lambda: model(x[:4]).shape),
        "batch of one": attempt(lambda: model(x[:1]).shape),
        "smaller batch in eval": attempt(lambda: model.eval()(x[:4]).shape),
    }


def graphed_callable_under_autocast(cache_enabled):
    with torch.autocast("cuda", cache_enabled=cache_enabled):
        return torch.cuda.make_graphed_callables(network(), (data(8, 16),))(data(8, 16, seed=1))


add("graphed_callable_with_autocast_cache", partial(graphed_callable_under_autocast, True))
add(
    "graphed_callable_without_autocast_cache",
    partial(graphed_callable_under_autocast, False),
    fresh=True,
)


@case(fresh=True, seconds=120)
def reduce_overhead_overwrites_outputs():
    from torch._inductor import config

    with config.patch(compile_threads=1):
        compiled, x = torch.compile(lambda x: x * 2 + 1, mode="reduce-overhead"), ramp()
        kept = [compiled(x + step) for step in range(4)]
        cloned = [compiled(x + step).clone() for step in range(4)]
    return {"kept": [attempt(lambda y=y: (y + 0).tolist()) for y in kept], "cloned": cloned}


# What a capture forbids, and the state that a failed one leaves.


def afterwards():
    def capture_again():
        x = ramp()
        return replays(*capture(lambda: x + 1), 1)[0].tolist()

    return {
        "still capturing": attempt(torch.cuda.is_current_stream_capturing),
        "back on the default stream": torch.cuda.current_stream() == torch.cuda.default_stream(),
        "later synchronize": outcome(torch.cuda.synchronize),
        "later op": attempt(lambda: (ramp() + 1).tolist()),
        "later random op": outcome(lambda: torch.rand(4, device="cuda")),
        "later capture": attempt(capture_again),
    }


def timed(x):
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    x.add_(1)
    end.record()
    return start.elapsed_time(end)


def fork(s, join):
    s.side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(s.side):
        s.x.add_(10)
    if join:
        torch.cuda.current_stream().wait_stream(s.side)


def on_an_unrelated_stream(s):
    with torch.cuda.stream(s.side):
        s.x.add_(10)


DURING_CAPTURE = {
    "item": lambda s: s.x[0].item(),
    "print": lambda s: str(s.x),
    "nonzero": lambda s: s.x.nonzero(),
    "mask_indexing": lambda s: s.x[s.x > 1],
    "mask_assignment": lambda s: s.x.__setitem__(s.x > 2, 0.0),
    "list_indexing": lambda s: s.x[[0, 2]],
    "copy_to_cpu": lambda s: s.x.cpu(),
    "tensor_from_a_list": lambda s: torch.tensor([1.0, 2.0], device="cuda"),
    "pageable_copy_non_blocking": lambda s: s.x.copy_(s.pageable, non_blocking=True),
    "pinned_copy_blocking": lambda s: s.x.copy_(s.pinned),
    "device_synchronize": lambda s: torch.cuda.synchronize(),
    "stream_synchronize": lambda s: torch.cuda.current_stream().synchronize(),
    "event_query": lambda s: torch.cuda.current_stream().record_event().query(),
    "event_elapsed_time": lambda s: timed(s.x),
    "first_matmul": lambda s: s.x[:, None].expand(4, 4) @ s.x[None].expand(4, 4),
    "manual_seed": lambda s: torch.cuda.manual_seed(1),
    "get_rng_state": lambda s: torch.cuda.get_rng_state(),
    "empty_cache": lambda s: torch.cuda.empty_cache(),
    "side_stream_joined": lambda s: fork(s, join=True),
    "side_stream_unjoined": lambda s: fork(s, join=False),
    "side_stream_unrelated": on_an_unrelated_stream,
    "nested_capture": lambda s: new_graph().capture_begin(),
}


def during_capture(operation):
    s = SimpleNamespace(
        x=ramp(),
        pageable=torch.ones(4),
        pinned=torch.ones(4).pin_memory(),
        side=torch.cuda.Stream(),
    )
    graph, seen = new_graph(), {}

    def record():
        with torch.cuda.graph(graph):
            s.x.add_(1)
            seen["call"] = outcome(lambda: operation(s))

    seen["end of capture"] = outcome(record)
    if seen["end of capture"] == "ok":
        torch.cuda.synchronize()
        seen["after capture"] = s.x.tolist()
        seen["after replay"] = attempt(lambda: replays(graph, s.x, 1)[0].tolist())
    return seen | afterwards()


for name, operation in DURING_CAPTURE.items():
    add(f"during_capture_{name}", partial(during_capture, operation), fresh=True)


@case(fresh=True)
def uncaught_error_in_a_capture():
    x = ramp()
    error = outcome(lambda: capture(lambda: x.sum().item()))
    return {
        "error": error,
        "raised while handling": getattr(error, "__context__", None),
    } | afterwards()


@case(fresh=True)
def capture_on_the_default_stream():
    ramp()
    return {"begin": outcome(new_graph().capture_begin)} | afterwards()


@case(fresh=True)
def capture_twice_into_one_graph():
    x = ramp()
    graph, _ = capture(lambda: x.add_(1))
    return {"begin": outcome(torch.cuda.graph(graph).__enter__)} | afterwards()

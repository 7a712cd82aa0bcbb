"""torch.compile beside eager. Fused kernels keep intermediates in fp32, and draw other numbers."""

import os
from functools import partial

import torch
import torch.nn.functional as F
from fidelity import kit, nets
from fidelity.kit import BF16, F16, data

os.environ.setdefault(
    "TORCHINDUCTOR_COMPILE_THREADS", "1"
)  # A pool of workers would take longer to start than these do to build.
add, case = partial(kit.add, fresh=True, seconds=200), partial(kit.case, fresh=True, seconds=200)


def both_ways(function, run):
    """What `run` sees of the function in eager and compiled, each from seed 0."""
    seen = {}
    for way, version in (("eager", function), ("compiled", torch.compile(function))):
        torch.manual_seed(0)
        seen[way] = kit.attempt(partial(run, version))
    return seen


def on(*inputs):
    return lambda function: function(*inputs)


def with_gradients(*inputs):
    def run(function):
        leaves = [x.clone().requires_grad_() for x in inputs]
        result = function(*leaves)
        return {
            "result": result,
            "gradients": torch.autograd.grad(
                result, leaves, data(*result.shape, dtype=result.dtype, seed=9)
            ),
        }

    return run


def twice_with_offsets(run):
    return lambda function: [
        [run(function), torch.cuda.default_generators[0].get_offset()] for _ in range(2)
    ]


@case
def fp16_intermediates_out_of_range():
    def chains(large, small):
        return {
            "overflow": (large * large) / 1024,
            "underflow": (small * small) * 4096,
            "absorbed": (small + large) - large,
            "root mean square": large.square().mean(-1).sqrt(),
            "cast and back": (large.float() * 1000).half().float(),
        }

    return both_ways(
        chains, on(data(4, 64, dtype=F16, scale=300), data(4, 64, dtype=F16, scale=1e-4, seed=1))
    )


@case
def fp16_overflow_across_boundaries():
    """A value is rounded where it is stored: before a matrix product, and at a graph break."""

    def chains(x, weight):
        fused, multiplied, stored = x * x / 1024, (x * x) @ weight, x * 512
        torch._dynamo.graph_break()
        return fused, multiplied, stored / 512

    return both_ways(
        chains, on(data(16, 16, dtype=F16, scale=120), data(16, 16, dtype=F16, scale=0.01, seed=1))
    )


def pointwise_chain(dtype):
    return both_ways(
        lambda x, y: F.silu(x * 1.7 + y) * torch.tanh(y - 0.3) + x / 3,
        with_gradients(data(4, 64, dtype=dtype), data(4, 64, dtype=dtype, seed=1)),
    )


def softmax_and_layer_norm(dtype):
    x, weight, bias = (
        data(8, 200, dtype=dtype, scale=3),
        data(200, dtype=dtype, seed=1),
        data(200, dtype=dtype, seed=2),
    )
    return {
        "softmax": both_ways(lambda x: (x * 0.7).softmax(-1), with_gradients(x)),
        "layer_norm": both_ways(
            lambda x, w, b: F.layer_norm(x + 1.3, [200], w, b), with_gradients(x, weight, bias)
        ),
    }


for dtype in (F16, BF16):
    for function in (pointwise_chain, softmax_and_layer_norm):
        add(f"{function.__name__}_{kit.short(dtype)}", partial(function, dtype))


@case
def dropout():
    return both_ways(
        lambda x: F.dropout(x, 0.25), twice_with_offsets(with_gradients(data(4, 64, dtype=F16)))
    )


def draws(x):
    return torch.rand_like(x), torch.randn_like(x), torch.randint(1000, x.shape, device=x.device)


@case
def random_numbers():
    return both_ways(draws, twice_with_offsets(on(data(4, 64))))


@case
def random_numbers_with_fallback():
    from torch._inductor import config

    with config.patch(fallback_random=True):
        return both_ways(draws, twice_with_offsets(on(data(4, 64))))


def gpt_steps(precision):
    model = nets.GPT(depth=1).cuda()
    [tokens], target = nets.frozen_batch(model, 4)

    def run(forward):
        optimizer, losses = nets.OPTIMIZERS["sgd"](kit.fill(model).parameters()), []
        for _ in range(4):
            optimizer.zero_grad()
            with nets.autocast(precision):
                loss = forward(tokens, target)
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        return {"losses": torch.stack(losses), "last gradient": model.head.weight.grad}

    return both_ways(lambda tokens, target: model.loss(model(tokens), target), run)


add("gpt_steps_bf16", partial(gpt_steps, "bf16"), tolerance=3e-2)

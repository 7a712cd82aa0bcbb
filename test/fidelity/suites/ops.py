"""PyTorch's op_db on frozen inputs: results, gradients and errors, in each dtype and autocast."""

from functools import partial

import torch
from fidelity import kit, op_inputs
from fidelity.kit import BF16, F16, F32, F64, attempt, data, short
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

add = partial(kit.add, keep=24, seconds=30)


def call(op, inputs, autocast):
    arguments, keywords = inputs
    with torch.autocast("cuda", F16, enabled=autocast):
        return op(*arguments, **keywords)


def forward(op, frozen, floating=F32, autocast=False):
    return call(op, op_inputs.thaw(frozen, floating, gradients=False), autocast)


def differentiable(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor) and x.requires_grad]


def backward(op, frozen, floating, autocast):
    inputs = op_inputs.thaw(frozen, floating, gradients=True)
    results, inputs = differentiable(call(op, inputs, autocast)), differentiable(inputs)
    if not results or not inputs:
        return None
    seeds = [
        data(*x.shape, dtype=BF16, seed=7, device="cpu").to(x.device, x.dtype) for x in results
    ]
    return torch.autograd.grad(results, inputs, seeds, allow_unused=True)


def both(op, *arguments):
    result = forward(op, *arguments)
    gradients = attempt(partial(backward, op, *arguments)) if op.supports_autograd else None
    return {"forward": result, "backward": gradients}


def add_floating(op, samples):
    middle, last = len(samples) // 2, len(samples) - 1
    for index, frozen in enumerate(samples):
        ways = [(dtype, False) for dtype in (F32, F16, BF16)]
        if index == middle:
            ways.append((F64, False))
        if index in (middle, last):
            ways += [(F32, True), (F16, True)]
        for dtype, autocast in ways:
            label = "autocast_of_" * autocast + short(dtype)
            add(f"{op.full_name}-{label}-{index}", partial(both, op, frozen, dtype, autocast))


CALLS = op_inputs.load()
for op in op_db:
    for kind, samples in CALLS.get(op.full_name, {}).items():
        if kind == "torch.float32":
            add_floating(op, samples)
            continue
        for index, frozen in enumerate(samples):
            add(f"{op.full_name}-{short(kind)}-{index}", partial(forward, op, frozen))

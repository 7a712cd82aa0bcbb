"""Makes bad calls out of a good one. A call is a dict of an overload's arguments, by name."""

from functools import partial

import torch
from torch.utils._pytree import tree_leaves, tree_map

# An index far outside any tensor. Whatever the dtype, it lands on one of the worker's guards.
FAR = (1 << 25) + (1 << 18)
DTYPES = (
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
    torch.int32,
    torch.int64,
    torch.bool,
)


def is_dense(value):
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


def resized(tensor, shape):
    """The same values, cut short or repeated, so that indices stay in range."""
    values = tensor.flatten() if tensor.numel() else tensor.new_zeros(1)
    return values[torch.arange(torch.Size(shape).numel()) % len(values)].view(shape)


def with_size(tensor, dim, size):
    return resized(tensor, (*tensor.shape[:dim], size, *tensor.shape[dim + 1 :]))


def wrong_tensors(tensor):
    yield None
    for dim, size in enumerate(tensor.shape):
        for wrong in sorted({0, 1, max(size - 1, 0), 2 * size + 1} - {size}):
            yield with_size(tensor, dim, wrong)
    shape = tuple(tensor.shape)
    for wrong in {(), (0,), (tensor.numel(),), shape[1:], shape[:-1], (1, *shape), (*shape, 2)}:
        if wrong != shape:
            yield resized(tensor, wrong)
    yield from (tensor.to(dtype) for dtype in DTYPES if dtype != tensor.dtype)
    if tensor.numel() > 1:
        yield resized(tensor, ()).expand(shape)
    if tensor.dtype in (torch.int32, torch.int64) and tensor.numel():
        for index in (-FAR, -1, tensor.max().item() + 1, FAR):
            yield torch.full_like(tensor, index)
            yield torch.cat([tensor.flatten()[:-1], tensor.new_tensor([index])]).view(shape)


def wrong_values(value):
    if is_dense(value):
        yield from wrong_tensors(value)
    elif isinstance(value, torch.Tensor):
        for wrong in wrong_tensors(value.to_dense()):
            if wrong is not None and (value.is_sparse or wrong.dim() == 2):
                yield wrong.to_sparse(layout=value.layout)
    elif isinstance(value, torch.dtype):
        yield from DTYPES
    elif isinstance(value, bool):
        yield not value
    elif isinstance(value, int):
        yield from sorted({-100, -1, 0, value - 1, value + 1, 100} - {value})
    elif isinstance(value, list | tuple) and value:
        yield from ([], value[:-1], [*value, value[-1]])
        for place in {0, len(value) - 1}:
            for wrong in wrong_values(value[place]):
                yield [*value[:place], wrong, *value[place + 1 :]]


def shrink(value, size, smaller):
    if is_dense(value):
        return resized(value, [smaller if given == size else given for given in value.shape])
    return smaller if type(value) is int and value == size else value


def convert(value, dtype):
    return value.to(dtype) if is_dense(value) and value.is_floating_point() else value


def reshape(value, shape):
    return resized(value, shape) if is_dense(value) else value


def bad_calls(call, random):
    """One wrong argument at a time, then pairs of them, then one change to all that it fits."""
    mistakes = [{name: wrong} for name, value in call.items() for wrong in wrong_values(value)]
    yield from (call | mistake for mistake in mistakes)
    for _ in range(len(mistakes) // 2):
        yield call | random.choice(mistakes) | random.choice(mistakes)
    sizes = {size for value in tree_leaves(call) if is_dense(value) for size in value.shape}
    changes = [
        *(partial(shrink, size=size, smaller=n) for size in sorted(sizes) for n in (0, 1)),
        *(partial(convert, dtype=dtype) for dtype in DTYPES),
        *(partial(reshape, shape=shape) for shape in ((), (0,), (3,), (3, 3))),
    ]
    yield from (tree_map(change, call) for change in changes)

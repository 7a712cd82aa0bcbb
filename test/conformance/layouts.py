"""Lays a tensor's values out in memory in the ways that views do."""

import torch


def _order(rank, random):
    """The dimensions from the outermost in memory to the innermost."""
    dims = list(range(rank))
    channels_last = dims[:1] + dims[2:] + dims[1:2]
    return random.choice([dims, channels_last, random.sample(dims, rank)])


def _poison(count, dtype):
    """What surrounds the values. An integer may be an index, so it is one that is in range."""
    is_float = dtype.is_floating_point or dtype.is_complex
    return torch.full((count,), torch.nan if is_float else 0, dtype=dtype)


def relaid(tensor, random, whole=0):
    """A random mix of permuted, gapped and expanded, with any stride where the size is 1.

    Along an expanded dimension the first values replace the others. None of the last `whole`
    dimensions is expanded.
    """
    if tensor.layout != torch.strided or tensor.numel() == 0 or tensor.dim() == 0:
        return tensor
    values, dims = tensor.detach(), range(tensor.dim())
    expanded, gapped = (random.choice(dims) if random.random() < p else None for p in (0.25, 0.15))
    if expanded in dims[: max(len(dims) - whole, 0)]:
        values = values.narrow(expanded, 0, 1)
    strides, span = [0] * len(dims), 1
    for dim in reversed(_order(len(dims), random)):
        span *= 2 if dim == gapped else 1
        is_free = values.size(dim) == 1 and random.random() < 0.7
        strides[dim] = random.choice([0, 1, 2, 3, 1000]) if is_free else span
        span *= values.size(dim)
    offset = random.choice([0, 3])
    memory = _poison(offset + span + tensor.numel(), tensor.dtype)
    view = memory.as_strided(values.shape, strides, offset).copy_(values)
    return view.expand(tensor.shape).requires_grad_(tensor.requires_grad)


def packed(tensor):
    """A copy with the usual strides. contiguous() would keep those where the size is 1."""
    if tensor.layout != torch.strided:
        return tensor
    copy = tensor.detach().clone(memory_format=torch.contiguous_format)
    return copy.requires_grad_(tensor.requires_grad)


def cut_to_one(tensor, dim, size):
    """One slice of the tensor, if its dimension `dim` has that size."""
    if tensor.layout != torch.strided or tensor.shape[dim : dim + 1] != (size,):
        return tensor
    return tensor.detach().narrow(dim, 0, 1).requires_grad_(tensor.requires_grad)

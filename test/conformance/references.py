"""Plain float64 formulas for the ops of op_db whose CPU kernel is missing, or unlike CUDA's.

Attention's give the op's first two results: the output and the log sums.
"""

import dataclasses
from itertools import accumulate, pairwise

import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only


def attend(query, key, value, scale, diagonal=None, bias=None):
    q, k, v = (t.double().transpose(1, 2) for t in (query, key, value))
    scores = q @ k.mT * (scale or q.size(-1) ** -0.5)
    if bias is not None:
        scores = scores + bias
    if diagonal is not None:
        hidden = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(diagonal + 1)
        scores = scores.masked_fill(hidden, -torch.inf)
    output = (scores.softmax(-1) @ v).transpose(1, 2)
    return output.to(query.dtype), scores.detach().logsumexp(-1).float()


def flash_attention(query, key, value, *, is_causal, scale, **_):
    return attend(query, key, value, scale, key.size(1) - query.size(1) if is_causal else None)


def efficient_attention(query, key, value, *, bias, custom_mask_type, scale, **options):
    def spans(starts):
        return [slice(None)] if starts is None else [slice(*ends) for ends in pairwise(starts)]

    outputs, log_sums = [], []
    for rows, keys in zip(
        spans(options["cu_seqlens_q"]), spans(options["cu_seqlens_k"]), strict=True
    ):
        q, k, v = query[:, rows], key[:, keys], value[:, keys]
        diagonal = (None, 0, k.size(1) - q.size(1))[custom_mask_type]
        output, sums = attend(q, k, v, scale, diagonal, bias)
        outputs.append(output)
        log_sums.append(F.pad(sums, (0, -sums.size(-1) % 32), value=torch.inf))
    return torch.cat(outputs, 1), torch.cat(log_sums)


REFERENCES = {
    "torch.ops.aten._flash_attention_forward": flash_attention,
    "torch.ops.aten._efficient_attention_forward": efficient_attention,
}


def in_float64(op, args, kwargs):
    """The CPU's layer norm scales before it centres, which leaves noise in a row of one value."""
    wide_args, wide_kwargs = tree_map_only(torch.Tensor, torch.Tensor.double, (args, kwargs))
    return tree_map_only(torch.Tensor, lambda t: t.to(args[0].dtype), op(*wide_args, **wide_kwargs))


def sklansky(rows, combine):
    if rows.size(1) == 1:
        return rows
    half = 1 << ((rows.size(1) - 1).bit_length() - 1)
    lower, upper = sklansky(rows[:, :half], combine), sklansky(rows[:, half:], combine)
    return torch.cat([lower, combine(upper, lower[:, -1:])], 1)


def log_add_exp(a, b):
    return torch.logaddexp(a.float(), b.float()).to(a.dtype)


class StepwiseLogSums(TorchDispatchMode):
    """CUDA's 16-bit logcumsumexp, for short rows. A mode, because the gradient calls it too."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is not torch.ops.aten.logcumsumexp.default or args[0].numel() <= 1:
            return op(*args, **(kwargs or {}))
        values, dim = args
        if dim % values.dim() == values.dim() - 1:
            return sklansky(values.reshape(-1, values.size(-1)), log_add_exp).view(values.shape)
        return torch.stack(list(accumulate(values.unbind(dim), log_add_exp)), dim)


def with_gradient_of(values, carrier):
    return carrier + (values - carrier).detach()


def inside_image(positions, sizes, padding, margin):
    if padding == "reflection":
        span = (sizes - 1 + 2 * margin).clamp(min=2**-14)
        offsets = positions + margin
        offsets = torch.where(offsets < 0, -offsets, offsets)
        is_flipped = (offsets / span).floor() % 2 == 1
        positions = torch.where(is_flipped, span - offsets % span, offsets % span) - margin
    if padding == "zeros":
        return positions
    return torch.where(positions <= 0, 0, torch.where(positions >= sizes - 1, sizes - 1, positions))


def cubic_weights(past):
    """CUDA rounds each step of these polynomials, and of their derivatives."""
    exact, past = past, past.detach()
    distances = torch.stack([past + 1, past, 1 - past, 1 - past + 1], -1)
    is_near = torch.tensor([False, True, True, False])
    near = (1.25 * distances - 2.25) * distances * distances + 1
    far = ((-0.75 * distances + 3.75) * distances - 6) * distances + 3
    near_slopes = (3.75 * distances - 4.5) * distances
    far_slopes = (-2.25 * distances + 7.5) * distances - 6
    slopes = torch.where(is_near, near_slopes, far_slopes) * torch.tensor([1, 1, -1, -1])
    return with_gradient_of(torch.where(is_near, near, far), slopes * exact[..., None].double())


def interpolate_by_indexing(images, places, weights):
    """Indexing's backward adds in the images' own dtype, as CUDA's atomic adds do.

    The last two dimensions of the places and their weights are the axis and the neighbour.
    """
    axes, neighbours = places.shape[-2:]
    taps = (..., torch.arange(axes), torch.cartesian_prod(*[torch.arange(neighbours)] * axes))
    places = places[taps]
    is_inside = ((places >= 0) & (places < torch.tensor(images.shape[:1:-1]))).all(-1)
    weights = weights[taps].double().prod(-1) * is_inside
    batch = torch.arange(len(images)).view(-1, *[1] * (axes + 1))
    indices = (places * is_inside[..., None]).long().flip(-1).unbind(-1)
    values = images.movedim(1, -1)[(batch, *indices)]
    return (values.double() * weights[..., None]).sum(-2).movedim(-1, 1)


def sample_as_cuda(images, grid, mode="bilinear", padding_mode="zeros", align_corners=False):
    """CUDA's 16-bit backward finds a position in fp32, and goes on from there in 16 bits."""
    if isinstance(mode, int):
        mode = ("bilinear", "nearest", "bicubic")[mode]
        padding_mode = ("zeros", "border", "reflection")[padding_mode]
    dtype = images.dtype
    output = F.grid_sample(images.double(), grid.double(), mode, padding_mode, align_corners)

    sizes = torch.tensor(images.shape[:1:-1], dtype=dtype)
    margin = 0 if align_corners else 0.5
    positions = ((grid.double() + 1) * ((sizes - 1) / 2 + margin) - margin).to(dtype)
    if mode != "bicubic":
        positions = inside_image(positions, sizes, padding_mode, margin)
    if mode == "nearest":
        positions = positions.round()
    lower = positions.detach().floor()
    past = positions - lower
    if mode == "bicubic":
        places = lower[..., None] + torch.arange(-1, 3)
        places = inside_image(places, sizes[:, None], padding_mode, margin)
        weights = cubic_weights(past)
    else:
        places, weights = lower[..., None] + torch.arange(2), torch.stack([1 - past, past], -1)
    return with_gradient_of(output, interpolate_by_indexing(images, places, weights)).to(dtype)


def linear_cross_entropy_as_cuda(*args, options=None, **kwargs):
    """Left to choose, torch keeps the logits in fp32 on the CPU alone."""
    if options and options.acc_policy == "auto":
        options = dataclasses.replace(options, acc_policy="compact")
    return F.linear_cross_entropy(*args, options=options, **kwargs)


# These stand in for the stock CPU path in 16 bits.
NARROW_REFERENCES = dict.fromkeys(
    ("nn.functional.grid_sample", "grid_sampler_2d", "grid_sampler_3d"), sample_as_cuda
) | {"nn.functional.linear_cross_entropy": linear_cross_entropy_as_cuda}

"""CUDA's choice among equal elements, in plain torch, for the CPU's side of a comparison."""

import contextlib

import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
SLOTS, BLOCK = 32, 2048


def ranks_of(rows, descending):
    """Equal values have equal ranks, and NaN is the greatest."""
    ranks = rows.double().nan_to_num(0).unique(return_inverse=True)[1]
    ranks = ranks.masked_fill(rows.isnan(), rows.numel())
    return rows.numel() - ranks if descending else ranks


def unstable_order(ranks):
    length = ranks.size(-1)
    if length > SLOTS:
        return ranks.argsort(stable=True)
    slots, ranks = torch.arange(SLOTS), F.pad(ranks, (0, SLOTS - length), value=2**62)
    order = slots.expand_as(ranks)
    for size in (2, 4, 8, 16, 32):
        for stride in (s for s in (16, 8, 4, 2, 1) if s < size):
            held = ranks.gather(-1, order)
            is_ascending = held[..., slots & ~stride] < held[..., slots | stride]
            order = torch.where(
                is_ascending == (slots & size > 0), order[..., slots ^ stride], order
            )
    return order[..., :length]


def top_order(ranks, k, is_sorted):
    first = ranks.argsort(stable=True)[..., :k].sort().values
    held = ranks.gather(-1, first)
    found = first.gather(-1, (held == held.amax(-1, True)).byte().argsort(stable=True))
    return found.gather(-1, unstable_order(ranks.gather(-1, found))) if is_sorted else found


def first_of(ranks, wanted):
    return (ranks == wanted).byte().argmax(-1, True)


def mode_position(ranks):
    length, ordered = ranks.size(-1), ranks.sort().values.contiguous()
    repeats = torch.arange(length) - torch.searchsorted(ordered, ordered)
    if length > BLOCK:
        return first_of(ranks, ordered.gather(-1, repeats.argmax(-1, True)))
    repeats = F.pad(repeats, (0, BLOCK - length))
    best = torch.arange(BLOCK).expand_as(repeats)
    for width in (2, 32, 32):  # A thread's pair, a warp's lanes, and the warps.
        best = best.unflatten(-1, (-1, width))
        while best.size(-1) > 1:
            low, high = best.chunk(2, -1)
            counts = [repeats.gather(-1, half.flatten(-2)).view(half.shape) for half in (low, high)]
            best = torch.where(counts[1] > counts[0], high, low)
        best = best.squeeze(-1)
    return length - 1 - first_of(ranks.flip(-1), ordered.gather(-1, best))


RULES = {
    aten.sort.default: lambda ranks, **_: unstable_order(ranks),
    aten.sort.stable: lambda ranks, stable, **_: (
        ranks.argsort(stable=True) if stable else unstable_order(ranks)
    ),
    aten.topk.default: lambda ranks, k, **named: top_order(ranks, k, named["sorted"]),
    aten.kthvalue.default: lambda ranks, k, **_: first_of(ranks, ranks.kthvalue(k, -1, True)[0]),
    aten.mode.default: lambda ranks, **_: mode_position(ranks),
}


class TiesAsCuda(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if op not in RULES or args[0].dim() == 0 or result[0].numel() == 0:
            return result
        named = {argument.name: argument.default_value for argument in op._schema.arguments}
        named |= dict(zip(named, args, strict=False)) | (kwargs or {})
        values, dim = named.pop("self"), named["dim"]
        ranks = ranks_of(values.transpose(dim, -1), named.get("descending") or named.get("largest"))
        indices = RULES[op](ranks, **named).transpose(dim, -1)
        return values.gather(dim, indices).view(result[0].shape), indices.reshape(result[1].shape)


def ties_as_cuda(name, device):
    """Only for the ops that show their choice, since a mode slows each call."""
    has_ties = name.split()[0] in ("sort", "argsort", "msort", "topk", "kthvalue", "mode")
    return TiesAsCuda() if has_ties and device == "cpu" else contextlib.nullcontext()

"""Results of skipped ops for which zeros would not do, as programs index or branch by them."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torch_ampdev._native import _C
from torch_ampdev.shapes_only import values
from torch_ampdev.shapes_only.calls import Call

# A choice among more than this is of a token or a class, and not of an expert.
_MOST_EXPERTS = 1024


def fill(call: Call, results: list[Any]) -> None:
    if (rule := _RULES.get(call.op.family)) is not None:
        rule(call, results)


def _write(target: Tensor, make: Callable[[], Tensor], known: int = values.UNKNOWN) -> None:
    nbytes, dtype = target.nbytes, target.dtype
    if nbytes and not values.is_large(nbytes, dtype) and values.is_within_budget(nbytes, dtype):
        target.copy_(make())
        values.record([target], known)


def _passes(call: Call, results: list[Any]) -> None:
    """Checks such as `isfinite(x).all()` pass, as `isnan(x).any()` does."""
    _write(results[0], lambda: torch.tensor(True))


def _busiest_routing(tokens: int, chosen: int, experts: int) -> Tensor:
    """It reaches every expert, so all get gradients, and gives one the largest possible share."""
    last = experts - 1
    if chosen == 1:
        return torch.arange(tokens).clamp_max(last).unsqueeze(1)
    others = torch.arange(tokens * (chosen - 1)).view(tokens, -1) % last
    return torch.cat([torch.full((tokens, 1), last), others], 1)


def _choice(call: Call, results: list[Any]) -> None:
    scores, indices = call["self"], results[-1]
    dim = call.arguments.get("dim", -1 if call.op.family == "multinomial" else None)
    if dim is None or scores.dim() == 0:
        return
    options = scores.shape[dim]
    # Without keepdim, the indices have one dimension fewer.
    rows = (indices if indices.dim() == scores.dim() else indices.unsqueeze(dim)).movedim(dim, -1)
    chosen = rows.shape[-1]
    if options > _MOST_EXPERTS or chosen > options:
        # The special tokens, one of which would end a generation, are at either end.
        _write(rows, lambda: (torch.arange(chosen) + options // 2) % options)
    else:
        tokens = math.prod(rows.shape[:-1])
        _write(
            rows,
            lambda: _busiest_routing(tokens, chosen, options).view(rows.shape),
            values.ASSUMED,
        )


def _permutation(call: Call, results: list[Any]) -> None:
    if results[1].dim() > 0:
        rows = results[1].movedim(call["dim"], -1)
        _write(rows, lambda: torch.arange(rows.shape[-1]))


def _every_position(call: Call, results: list[Any]) -> None:
    mask = call["self"]
    if not values.are_at_hand(mask):
        _write(results[0], lambda: torch.ones(mask.shape, dtype=torch.bool).nonzero())


def _all_different(call: Call, results: list[Any]) -> None:
    if values.are_at_hand(call["self"]):
        return
    found, inverse, *counts = results
    if found.dim() == 1 and not values.is_inexact(found.dtype):
        _write(found, lambda: torch.arange(found.numel()))
    _write(inverse, lambda: torch.arange(inverse.numel()).view(inverse.shape))
    for count in counts:
        _write(count, lambda: torch.tensor(1))


def _even_counts(call: Call, results: list[Any]) -> None:
    """Programs split a tensor by these, so they must add up."""
    total, bins = call["self"].numel(), results[0].numel()
    if _C.storage_bytes(results[0]) < values.UNBACKED_BYTES:
        _write(results[0], lambda: total // bins + (torch.arange(bins) < total % bins))


_RULES: dict[str, Callable[[Call, list[Any]], None]] = {
    "all": _passes,
    "_is_all_true": _passes,
    "topk": _choice,
    "argmax": _choice,
    "max": _choice,
    "multinomial": _choice,
    "sort": _permutation,
    "nonzero": _every_position,
    "_unique": _all_different,
    "_unique2": _all_different,
    "unique_dim": _all_different,
    "unique_consecutive": _all_different,
    "unique_dim_consecutive": _all_different,
    "bincount": _even_counts,
    "histc": _even_counts,
}

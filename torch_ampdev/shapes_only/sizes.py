"""Ops whose results' sizes depend on values: the true size if those are known, or else a bound."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from torch_ampdev._native import _C
from torch_ampdev.shapes_only import notices, values
from torch_ampdev.shapes_only.calls import Call
from torch_ampdev.shapes_only.inference import describe
from torch_ampdev.shapes_only.layouts import in_storage_of, is_cuda, on_meta

_ROUTING = "every expert gets a token, and the last gets as many as it can"


class _Thread(threading.local):
    is_printing = False


_thread = _Thread()


@contextlib.contextmanager
def printing() -> Iterator[None]:
    """torch's formatter selects the finite values, which are then taken as they stand."""
    previous, _thread.is_printing = _thread.is_printing, True
    try:
        yield
    finally:
        _thread.is_printing = previous


def is_printing() -> bool:
    return _thread.is_printing


def note_routing(call: Call, tensor: Tensor) -> None:
    if _C.values_of(tensor) == values.ASSUMED:
        notices.note_bound(call.op.family, _ROUTING)


def _on_host(call: Call, tensor: Tensor, otherwise: str) -> Tensor | None:
    """The values, where reading them charges nothing to the device. None if a bound is taken."""
    if not values.are_at_hand(tensor):
        notices.note_bound(call.op.family, otherwise)
        return None
    note_routing(call, tensor)
    return tensor.cpu()


def _selected(call: Call, mask: Tensor) -> int:
    host = _on_host(call, mask, "every element is selected")
    return mask.numel() if host is None else int(host.count_nonzero())


def with_masks_as_indices(call: Call) -> dict[str, Any]:
    """The arguments of `index`, as its kernel sees them."""
    indices = []
    for index in call["indices"]:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        indices += [on_meta(_selected(call, index))] * index.dim() if is_mask else [index]
    return call.arguments | {"indices": indices}


def _nonzero(call: Call) -> list[Tensor]:
    return [on_meta((call["self"].dim(), _selected(call, call["self"]))).t()]


def _masked_select(call: Call) -> list[Tensor]:
    source, mask = call["self"], call["mask"]
    repeats = torch.broadcast_tensors(source, mask)[0].numel() // max(mask.numel(), 1)
    return [on_meta(_selected(call, mask) * repeats, source.dtype)]


def _unique(call: Call) -> list[Tensor]:
    source, given = call["self"], call.arguments
    if (host := _on_host(call, source, "all the values differ")) is not None:
        found = call.op.overload(host, *list(given.values())[1:])
        if not is_cuda(call):
            return list(found)
        return [in_storage_of(_C.storage_bytes(x) // x.itemsize, x) for x in found]
    dim = given.get("dim")
    count = source.numel() if dim is None else source.shape[dim]
    inverse = source.shape if dim is None else count
    results = [
        on_meta(count if dim is None else source.shape, source.dtype),
        on_meta(inverse if given["return_inverse"] or dim is not None else 0),
        on_meta(count if given.get("return_counts") or dim is not None else 0),
    ]
    return results[: call.op.result_count]


def _bincount(call: Call) -> list[Tensor]:
    source, weights, bins = call["self"], call["weights"], call["minlength"]
    taken = "there are `minlength` bins" if bins else "there are as many bins as values"
    if (host := _on_host(call, source, taken)) is None:
        bins = bins or source.numel()
    elif host.numel() > 0:
        bins = max(bins, int(host.max()) + 1)
    if weights is None:
        return [on_meta(bins)]
    return [on_meta(bins, torch.float32 if weights.dtype == torch.float32 else torch.float64)]


def _repeat_interleave(call: Call) -> list[Tensor]:
    repeats, count = call["repeats"], call["output_size"]
    if count is None:
        taken = "each element comes once, which may be too few: pass `output_size`"
        host = _on_host(call, repeats, taken)
        count = repeats.numel() if host is None else int(host.sum())
    return [on_meta(count, repeats.dtype)]


def _ctc_loss(call: Call) -> list[Tensor]:
    scores, lengths = call["log_probs"], call["target_lengths"]
    if isinstance(lengths, Tensor):
        host = _on_host(call, lengths, "each target is as long as it can be")
        lengths = [call["targets"].shape[-1]] if host is None else host.tolist()
    steps, batch, _ = scores.shape
    return [
        on_meta(batch, scores.dtype),
        on_meta((batch, steps, 2 * max(lengths) + 1), scores.dtype),
    ]


_RULES: dict[str, Callable[[Call], list[Tensor]]] = {
    "nonzero": _nonzero,
    "masked_select": _masked_select,
    "_unique": _unique,
    "_unique2": _unique,
    "unique_dim": _unique,
    "unique_consecutive": _unique,
    "unique_dim_consecutive": _unique,
    "bincount": _bincount,
    "_ctc_loss": _ctc_loss,
    "repeat_interleave": _repeat_interleave,
}


def infer(call: Call) -> list[Any] | None:
    """The results, described. None for any other op."""
    rule = _RULES.get(call.op.family)
    return describe(rule(call)) if rule else None

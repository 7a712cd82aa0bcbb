"""MS-AMP's view of all layers' metas as a few flat tensors."""

import weakref
from typing import Any

from torch_ampdev.fp8.meta import ScalingMeta


class ModelState:
    """Training does not need it. Each layer moves its own history."""

    def __init__(self) -> None:
        self._metas: dict[str, weakref.WeakValueDictionary[int, ScalingMeta]] = {}
        self._flattened: dict[str, dict[str, Any]] | None = None

    def register_scaling_metas(self, model: Any, group: Any = None) -> None:
        for _, module in model.named_modules():
            for name, meta in (getattr(module, "scaling_metas", None) or {}).items():
                meta.group, meta.locked = group, True
                self._metas.setdefault(name, weakref.WeakValueDictionary())[id(meta)] = meta
        self._flattened = None

    @property
    def flattened_scaling_metas(self) -> dict[str, dict[str, Any]] | None:
        """For "input", "wgrad" and "ograd": live tensors with a row for each registered layer."""
        if self._flattened is None:
            alive = {name: list(metas.values()) for name, metas in self._metas.items()}
            self._flattened = {name: _flatten(metas) for name, metas in alive.items() if metas}
        return self._flattened or None


def _flatten(metas: list[ScalingMeta]) -> dict[str, Any]:
    first = metas[0]
    if any((meta.qtype, meta.window_size) != (first.qtype, first.window_size) for meta in metas):
        raise RuntimeError("Metas of one name must all have the same qtype and window_size.")
    likes = {
        "scales": first.scale,
        "scales_inv": first.scale_inv,
        "amaxs": first.amax,
        "amax_counters": first.amax_counter,
    }
    flat = {name: like.new_zeros(len(metas), *like.shape) for name, like in likes.items()}
    for row, meta in enumerate(metas):
        for mirror, tensor in zip(meta.mirrors(), flat.values(), strict=True):
            mirror.move_to(tensor[row])
    return {"qtype": first.qtype, **flat}


model_state = ModelState()

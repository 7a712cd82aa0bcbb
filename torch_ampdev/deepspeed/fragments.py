"""Answers DeepSpeed's `safe_get_full_*` and `safe_set_full_*` for an FP8 optimizer's parameters.

Those functions call methods that ZeRO leaves on each parameter. Ours are on the parameters'
classes, since whatever is on a parameter goes into its copies and pickles.
"""

import weakref
from typing import Any

import torch

from torch_ampdev.fp8 import ScalingTensor

_METHODS = ("get_full_hp_param", "set_full_hp_param", "get_full_hp_grad", "set_full_hp_grad")

# By a parameter's id, which lasts as long as the optimizer that holds the parameter.
_optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class _OptimizersMethod:
    """A method of the parameter's optimizer, bound to the parameter. Other tensors lack it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, parameter: object, owner: type | None = None) -> Any:
        if parameter is None:
            return self
        optimizer = _optimizers.get(id(parameter))
        if optimizer is None:
            raise AttributeError(f"No FP8 optimizer holds this tensor, so it has no {self._name}.")
        return lambda *args, **kwargs: getattr(optimizer, self._name)(parameter, *args, **kwargs)


def link_parameters(optimizer: Any) -> None:
    _optimizers.update(dict.fromkeys(map(id, optimizer.masters), optimizer))
    for owner in (torch.nn.Parameter, ScalingTensor):
        # DeepSpeed only asks whether `_hp_mapping` is there.
        for name in (*_METHODS, "_hp_mapping"):
            setattr(owner, name, _OptimizersMethod(name))

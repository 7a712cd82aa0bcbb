"""The largest tensors that a program's models were called with."""

import math
import traceback
import weakref
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any

import torch
from torch import nn

from torch_ampdev.fit.measurement import Input
from torch_ampdev.numerics.findings import dtype_name

_MODULE_CALL = nn.Module._wrapped_call_impl.__code__
_DEEPEST_NESTING = 3
_MOST_INPUTS = 6


class Inputs:
    def __init__(self) -> None:
        self._largest: dict[str, Input] = {}
        self._is_model = weakref.WeakValueDictionary[int, nn.Module]()

    def models(self) -> list[nn.Module]:
        return list(self._is_model.values())

    def largest(self) -> list[Input]:
        by_size = sorted(self._largest.values(), key=lambda seen: -math.prod(seen["shape"]))
        return by_size[:_MOST_INPUTS]

    def note_call(self, frame: FrameType | None) -> bool:
        """Looks at the outermost module on the stack. Returns whether that is a new model."""
        frames = traceback.walk_stack(frame) if frame else ()
        calls = [caller for caller, _ in frames if caller.f_code is _MODULE_CALL]
        if not calls:
            return False
        call = calls[-1].f_locals
        module = call["self"]
        if is_new := id(module) not in self._is_model:
            if next(module.parameters(), None) is None:  # A loss, say.
                return False
            self._is_model[id(module)] = module
        code = getattr(type(module).forward, "__code__", None)
        names = code.co_varnames[1 : code.co_argcount] if code else ()
        arguments = {
            names[position] if position < len(names) else f"argument {position + 1}": value
            for position, value in enumerate(call["args"])
        }
        for key, value in (arguments | call["kwargs"]).items():
            for name, tensor in _tensors(key, value, _DEEPEST_NESTING):
                seen = self._largest.get(name)
                if seen is None or tensor.numel() > math.prod(seen["shape"]):
                    shape, dtype = list(tensor.shape), dtype_name(tensor.dtype)
                    self._largest[name] = Input(name=name, shape=shape, dtype=dtype)
        return is_new


def _tensors(name: str, value: Any, depth: int) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        if not value.is_nested:
            yield name, value
    elif depth and isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors(f"{name}[{key!r}]", item, depth - 1)

"""torch.cuda's own Python for graphs, made to run on another device's module."""

import functools
import types
from typing import Any

import torch


class _Overlay:
    """A module with a few names changed."""

    def __init__(self, module: types.ModuleType, **names: Any) -> None:
        vars(self).update(names, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def retarget(function: Any, device_type: str, **device_names: Any) -> Any:
    """A copy of a function of `torch.cuda.graphs`, to which `device_names` are `torch.cuda`'s."""
    as_seen = _Overlay(
        torch,
        cuda=_Overlay(torch.cuda, **device_names),
        is_autocast_enabled=lambda asked=device_type: torch.is_autocast_enabled(asked),
        _C=_Overlay(torch._C, _host_emptyCache=lambda: None),
    )
    names = function.__globals__ | device_names | {"torch": as_seen}
    copy = types.FunctionType(
        function.__code__, names, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return functools.update_wrapper(copy, function)

"""Names for the modules on the Python stack."""

import weakref
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import torch
from torch import nn
from torch.utils.weak import WeakIdKeyDictionary


class ModuleNames:
    """Gives the names of `model.named_modules()`. It keeps no module alive.

    Without a model, the first outermost module that has parameters stands for it. The names in any
    other outermost module start with its class.
    """

    def __init__(self, model: nn.Module | None) -> None:
        self.classes: dict[str | None, str] = {}
        self._names = WeakIdKeyDictionary()
        self._owners = WeakIdKeyDictionary()
        self._by_id = weakref.WeakValueDictionary[int, nn.Module]()
        self._has_model = model is not None
        if model is not None:
            self._register(model, "")

    def known(self, module: nn.Module) -> str | None:
        return self._names.get(_identity(module))

    def known_by_id(self, module_id: int) -> str | None:
        module = self._by_id.get(module_id)
        return None if module is None else self.known(module)

    def innermost(self, callers: Sequence[nn.Module]) -> str:
        """The name for a chain of calls, outermost first.

        A module that is no child of its caller, as in `nn.ReLU()(x)`, counts as part of it.
        """
        name, parent = "", None
        for module in callers:
            if self.known(module) is None:
                if parent is None:
                    self._register_root(module)
                else:
                    self._register(parent, name)
                    self._register(module, name)
            name, parent = self._names[_identity(module)], module
        return name

    def owner(self, parameter: torch.Tensor) -> str | None:
        return self._owners.get(parameter)

    def owner_of_any(
        self, addresses: Collection[int], optimizer: torch.optim.Optimizer | None
    ) -> str | None:
        """The module whose parameter, gradient or optimizer state starts at one of these."""
        states = getattr(optimizer, "state", {})
        for parameter, name in list(self._owners.items()):
            if _starts_at(
                [parameter, parameter.grad, *states.get(parameter, {}).values()], addresses
            ):
                return name
        return None

    def _register_root(self, module: nn.Module) -> None:
        is_model = not self._has_model and next(module.parameters(), None) is not None
        self._has_model |= is_model
        self._register(module, "" if is_model else type(module).__name__)

    def _register(self, root: nn.Module, prefix: str) -> None:
        for name, module in root.named_modules(prefix=prefix):
            name = self._names.setdefault(_identity(module), name)
            self.classes.setdefault(name, type(module).__name__)
            self._by_id[id(module)] = module
            for parameter in module.parameters(recurse=False):
                self._owners.setdefault(parameter, name)


def _identity(module: nn.Module) -> object:
    """Something that only DataParallel's replicas share with their module."""
    return module._forward_hooks


def _starts_at(candidates: Iterable[Any], addresses: Collection[int]) -> bool:
    return any(
        type(tensor) in (torch.Tensor, nn.Parameter)
        and tensor.layout == torch.strided
        and tensor.data_ptr() in addresses
        for tensor in candidates
    )

"""The few of torch's functions that treat a ScalingTensor in their own way, ahead of autograd."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge
from torch.utils._pytree import tree_leaves, tree_map_only

from torch_ampdev.fp8.payload import PayloadView

# Each returns NotImplemented for arguments that it leaves to torch.
_OVERRIDES: dict[Any, Callable[..., Any]] = {}


def run(func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if func in _OVERRIDES:
        result = _OVERRIDES[func](*args, **kwargs)
        if result is not NotImplemented:
            return result
    if len(types) > 1:
        others = [t for t in types if not issubclass(t, PayloadView) and t is not torch.Tensor]
        if others:
            return others[0].__torch_function__(func, tuple(others), args, kwargs)
    with torch._C.DisableTorchFunctionSubclass():
        return func(*args, **kwargs)


def instead_of(func: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return lambda function: _OVERRIDES.setdefault(func, function)


@instead_of(torch.is_floating_point)
def _is_floating_point(input: torch.Tensor) -> bool:
    return input.is_floating_point()


# In the next two, edges take the scaled inputs' place. Otherwise all of backward would run with the
# overrides off, and a checkpoint's `F.linear` would be recomputed without FP8.
@instead_of(torch.autograd.backward)
def _backward(tensors: Any, *, inputs: Any = None, **options: Any) -> Any:
    if _has_scaled(tensors):
        return NotImplemented
    return torch.autograd.backward(tensors, inputs=_as_edges(inputs), **options)


@instead_of(torch.autograd.grad)
def _grad(outputs: Any, inputs: Any, *, materialize_grads: bool = False, **options: Any) -> Any:
    if _has_scaled(outputs):
        return NotImplemented
    gradients = torch.autograd.grad(outputs, _as_edges(inputs), **options)
    if not materialize_grads:
        return gradients
    return tuple(
        torch.zeros_like(tensor, requires_grad=options["create_graph"]) if grad is None else grad
        for tensor, grad in zip(inputs, gradients, strict=True)
    )


def _has_scaled(tensors: Any) -> bool:
    return any(isinstance(tensor, PayloadView) for tensor in tree_leaves(tensors))


def _as_edges(tensors: Any) -> Any:
    return tree_map_only(PayloadView, get_gradient_edge, tensors)

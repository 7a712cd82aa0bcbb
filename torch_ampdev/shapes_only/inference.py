"""The sizes, strides and dtypes of an op's results, without running it."""

import functools
from typing import Any, NamedTuple

import torch

from torch_ampdev._native import _C
from torch_ampdev.shapes_only import layouts
from torch_ampdev.shapes_only.calls import Call, Op, find_op

# Under this key, a structured op runs ATen's own checks, allocates, and calls its `out` overload.
_STRUCTURED = torch._C.DispatchKey.CompositeExplicitAutogradNonFunctional


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    nbytes: int  # Of the storage, which a few kernels make larger than the result needs.

    def allocate(self, device: torch.device) -> torch.Tensor:
        whole = torch.empty(self.nbytes // self.dtype.itemsize, dtype=self.dtype, device=device)
        return whole.as_strided_(self.shape, self.strides)


def describe(value: Any) -> Any:
    """`value`, with a Layout for each tensor."""
    if isinstance(value, torch.Tensor):
        _check_is_dense(value)
        return Layout(value.shape, value.stride(), value.dtype, _C.storage_bytes(value))
    return [describe(item) for item in value] if isinstance(value, list | tuple) else value


def _check_is_dense(tensor: torch.Tensor) -> None:
    if tensor.layout != torch.strided or tensor.is_quantized:
        raise NotImplementedError("Only a dense tensor's size follows from shapes alone.")


def signature(value: Any) -> Any:
    """All of a value that a result's layout can depend on, as a key."""
    if isinstance(value, torch.Tensor):
        is_dense = value.layout == torch.strided
        return value.shape, value.stride() if is_dense else value.layout, value.dtype
    if isinstance(value, list):
        return tuple(map(signature, value))
    return None if isinstance(value, torch.Generator) else (type(value), value)


def infer(call: Call, arguments: dict[str, Any]) -> list[Any]:
    """The results, described. Empty if the op only writes to tensors that have their sizes."""
    op = call.op
    if op.name == "aten::add_.Tensor" and _is_sparse_update(arguments):
        return []
    if (rule := layouts.rule_for(call)) is not None:
        return _listed(op, rule(call, _stand_ins(op, arguments, "meta")))
    functional = _functional_form(op)
    if functional and torch._C._dispatch_has_kernel_for_dispatch_key(functional.name, _STRUCTURED):
        _C.set_dry_run(True)
        try:
            positional, named = _split(functional, _stand_ins(op, arguments, "cpu"))
            return _listed(op, functional.overload._op_dk(_STRUCTURED, *positional, **named))
        finally:
            _C.set_dry_run(False)
    if op.family == "copy":
        given = _stand_ins(op, arguments, "meta")
        given["src"].expand_as(given["self"])
    if not op.allocates and not any(_is_empty(arguments[name]) for name in op.outs):
        return []
    # The meta function of an `out` overload does not follow the inputs' strides.
    form = functional if functional and op.is_pointwise else op
    positional, named = _split(form, _stand_ins(op, arguments, "meta"))
    return _listed(op, _dense(form.overload(*positional, **named)))


def _is_sparse_update(arguments: dict[str, Any]) -> bool:
    return getattr(arguments["other"], "is_sparse", False) and not arguments["self"].is_sparse


def _is_empty(out: Any) -> bool:
    return isinstance(out, torch.Tensor) and out.numel() == 0


def _listed(op: Op, results: Any) -> list[Any]:
    return list(describe(results if op.result_count > 1 else [results]))


def _dense(value: Any) -> Any:
    """Some meta functions are decompositions, and give a view where the kernel gives a copy."""
    if isinstance(value, list | tuple):
        return [_dense(item) for item in value]
    return torch.empty_like(value) if isinstance(value, torch.Tensor) else value


@functools.cache
def _functional_form(op: Op) -> Op | None:
    """The op itself, or for an `out` overload the one that allocates its results."""
    if not op.outs:
        return op

    def inputs(candidate: Op) -> list[tuple[str, str]]:
        return [(p.name, str(p.type)) for p in candidate.parameters if not p.is_out]

    base = op.name.partition(".")[0]
    for overload in op.packet.overloads():
        name = base if overload == "default" else f"{base}.{overload}"
        if (
            torch._C._dispatch_has_kernel(name)
            and not find_op(name).outs
            and inputs(find_op(name)) == inputs(op)
        ):
            return find_op(name)
    return None


def _stand_ins(op: Op, arguments: dict[str, Any], device: str) -> dict[str, Any]:
    def convert(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            _check_is_dense(value)
            return torch.empty_strided(
                value.shape, value.stride(), dtype=value.dtype, device=device
            )
        if isinstance(value, list):
            return [convert(item) for item in value]
        if isinstance(value, torch.device):
            return torch.device(device)
        return None if isinstance(value, torch.Generator) else value

    converted = {name: convert(value) for name, value in arguments.items()}
    for parameter in op.parameters:
        number = converted[parameter.name]
        if isinstance(parameter.type, torch.TensorType) and isinstance(
            number, int | float | complex
        ):
            # The dispatcher had wrapped it. This dtype promotes as the number does.
            other = next(value for value in converted.values() if isinstance(value, torch.Tensor))
            dtype = torch.result_type(other, number)
            converted[parameter.name] = torch.empty((), dtype=dtype, device=device)
    return converted


def _split(op: Op, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    return (
        [arguments[p.name] for p in op.parameters if not p.kwarg_only],
        {p.name: arguments[p.name] for p in op.parameters if p.kwarg_only},
    )

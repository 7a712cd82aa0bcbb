"""Decides whether a launch runs, or only allocates its results."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from torch_ampdev._compat.dynamo import never_compile
from torch_ampdev._native import _C
from torch_ampdev.shapes_only import inference, sizes, stand_ins, values
from torch_ampdev.shapes_only.calls import Call, Operand
from torch_ampdev.shapes_only.inference import Layout
from torch_ampdev.shapes_only.values import KNOWN, UNKNOWN

# A list is the results. Otherwise the launch runs, and the function is given what it wrote.
Answer = list[Any] | Callable[[list[Tensor]], None] | None

# Besides pointwise ops, these run on a few stand-ins, so that checks and sums of losses are
# consistent. No value makes them fail.
_TAKE_ANY_VALUES = frozenset(
    [
        "copy",
        "cat",
        "fill",
        "zero",
        "sum",
        "mean",
        "any",
        "all",
        "_is_all_true",
        "_is_any_true",
        "amax",
        "amin",
        "min",
        "cumsum",
        "equal",
        "_amp_update_scale",
    ]
)
_DIVIDE = frozenset({"div", "floor_divide", "remainder", "fmod"})

# These read as much of `self` as they give, so a batch of a large data set is cheap.
_GATHER = frozenset({"index", "index_select", "gather", "take"})

# An op that nothing gives the sizes of runs on its zeros, up to this many bytes of arguments.
_LARGEST_UNFORESEEN = 256 << 20

_MOST_PLANS = 1 << 14


@dataclasses.dataclass
class _Plan:
    results: list[Any]
    is_checked: bool = False


_plans: dict[Any, _Plan] = {}


@never_compile
def handle(launch: _C.PendingLaunch) -> Answer:
    if launch.op == "aten::_local_scalar_dense":
        return None
    call = Call(launch)
    family, operands = call.op.family, call.operands
    if call.op.namespace == "c10d":
        return _collective(call)
    if family == "resize":
        return _resize(call)
    if family == "zero" and _zero_by_discarding(operands[0].tensor):
        return []
    known = max((operand.values for operand in operands if operand.is_read), default=KNOWN)
    is_for_printing = family == "masked_select" and sizes.is_printing()
    if is_for_printing or any(operand.tensor.is_nested for operand in operands):
        return functools.partial(_after_run, known)
    if family in ("sort", "histc") and not call.op.outs:
        sizes.note_routing(call, call["self"])
    try:
        plan = _plan(call)
    except Exception as error:
        return _run_unforeseen(call, known, error)
    if _is_worth_running(call, plan, known):
        return functools.partial(_after_run, known)
    return _skip(call, plan)


@never_compile
def _after_run(known: int, outputs: list[Tensor]) -> None:
    values.record(outputs, known)
    if known == UNKNOWN:
        for tensor in outputs:
            if not values.is_large(tensor.nbytes, tensor.dtype):
                values.keep_finite(tensor)
            values.forget(tensor, is_overwritten=False)


def _plan(call: Call) -> _Plan:
    if (results := sizes.infer(call)) is not None:
        return _Plan(results)
    arguments = sizes.with_masks_as_indices(call) if call.op.family == "index" else call.arguments
    key = (
        call.op,
        call.launch.device.type,
        torch.get_default_dtype(),
        torch._C._get_cudnn_enabled(),
        *map(inference.signature, arguments.values()),
    )
    if (plan := _plans.get(key)) is None:
        if len(_plans) >= _MOST_PLANS:
            _plans.clear()
        plan = _plans[key] = _Plan(inference.infer(call, arguments))
    return plan


def _layouts_in(results: list[Any]) -> Iterator[Layout]:
    for result in results:
        if isinstance(result, Layout):
            yield result
        elif isinstance(result, list):
            yield from _layouts_in(result)


def _is_worth_running(call: Call, plan: _Plan, known: int) -> bool:
    family = call.op.family
    # Many small writes would fill a large storage.
    outputs = [(_C.storage_bytes(o.tensor), o.tensor.dtype) for o in call.operands if o.is_written]
    outputs += [(layout.nbytes, layout.dtype) for layout in _layouts_in(plan.results)]
    inputs = [
        (operand.tensor.nbytes, operand.tensor.dtype)
        for operand in call.operands
        if not (family in _GATHER and operand.argument == "self")
    ]
    if any(values.is_large(*each) for each in inputs + outputs):
        return False
    if known != UNKNOWN:
        return all(values.is_within_budget(*each) for each in outputs)
    if family in _DIVIDE and not any(values.is_inexact(dtype) for _, dtype in outputs):
        return False
    takes_any = (
        call.op.is_pointwise
        or family in _TAKE_ANY_VALUES
        or call.op.name == "aten::max"
        or (family in _GATHER and all(o.values != UNKNOWN for o in call.operands[1:]))
    )
    return takes_any and all(nbytes < values.UNBACKED_BYTES for nbytes, _ in inputs + outputs)


def _run_unforeseen(call: Call, known: int, error: Exception) -> Answer:
    """The op has no meta function, or that has refused the call. The kernel has the last word."""
    if sum(operand.tensor.nbytes for operand in call.operands) <= _LARGEST_UNFORESEEN:
        return functools.partial(_after_run, known)
    if isinstance(error, NotImplementedError):
        raise NotImplementedError(
            f"With AMPDEV_SHAPES_ONLY, nothing gives the sizes of {call.op.name}'s results, and "
            "its arguments are too large to run it. Use dense tensors, give an op of your own a "
            "function for that with torch.library.register_fake, or unset AMPDEV_SHAPES_ONLY."
        ) from error
    raise error


def _skip(call: Call, plan: _Plan) -> list[Any]:
    # Some checks read every index.
    if not plan.is_checked and not any(map(_has_many_integers, call.operands)):
        call.launch.run_host_checks()
        plan.is_checked = True
    for operand in call.operands:
        if operand.is_written and operand.argument not in call.op.outs:
            values.forget(operand.tensor, is_overwritten=not operand.is_read)
    if call.op.outs:
        results = [call[name] for name in call.op.outs]
        for out, layout in zip(results, plan.results, strict=False):
            if isinstance(layout, Layout) and out.shape != layout.shape:
                out.resize_(layout.shape).as_strided_(layout.shape, layout.strides)
        for out in results:
            for tensor in out if isinstance(out, list) else [out]:
                values.forget(tensor, is_overwritten=True)
    else:
        results = _allocate(plan.results, call.launch.device) if call.op.allocates else []
    stand_ins.fill(call, results)
    return results


def _has_many_integers(operand: Operand) -> bool:
    tensor = operand.tensor
    return not values.is_inexact(tensor.dtype) and values.is_large(tensor.nbytes, tensor.dtype)


def _allocate(result: Any, device: torch.device) -> Any:
    if isinstance(result, list):
        return [_allocate(item, device) for item in result]
    if not isinstance(result, Layout):
        return result
    tensor = result.allocate(device)
    values.forget(tensor, is_overwritten=True)
    return tensor


def _zero_by_discarding(tensor: Tensor) -> bool:
    if values.fills_its_storage(tensor) and _C.discard_pages(tensor):
        _C.set_values(tensor, KNOWN)
        return True
    return False


def _resize(call: Call) -> Answer:
    """The device's launch is of a storage's bytes, and the CPU's of a tensor that may fit."""
    tensor = call["self"]
    held = _C.storage_bytes(tensor)
    needed = (tensor.storage_offset() + math.prod(call["size"])) * tensor.itemsize
    is_kept = _C.values_of(tensor) != UNKNOWN and not values.is_large(held, tensor.dtype)
    if held >= values.UNBACKED_BYTES and not is_kept and (needed > held or not tensor.is_cpu):
        call.launch.moves_no_values = True
        _C.set_values(tensor, UNKNOWN)
    return None


def _collective(call: Call) -> Answer:
    """Every rank must decide alike, so this goes only by what they all see."""
    tensors = [operand.tensor for operand in call.operands]
    is_skipped = any(values.is_large(tensor.nbytes, tensor.dtype) for tensor in tensors)
    if call.op.family == "alltoall" or (
        call.op.family == "alltoall_base"
        and (call["input_split_sizes"] or call["output_split_sizes"])
    ):
        is_skipped = any(values.is_inexact(tensor.dtype) for tensor in tensors)
    call.launch.moves_no_values = is_skipped
    known = max((operand.values for operand in call.operands if operand.is_read), default=KNOWN)
    for operand in call.operands:
        if operand.is_written and is_skipped:
            values.forget(operand.tensor, is_overwritten=not operand.is_read)
        elif operand.is_written:
            _C.set_values(operand.tensor, max(known, operand.values))
    return None

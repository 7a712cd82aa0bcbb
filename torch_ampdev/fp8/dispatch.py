"""What torch's ops do with a ScalingTensor.

A few work on the stored values or on the scale alone. Every other op gets the true values in an
ordinary tensor, and what it writes there is stored back.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves, tree_map_only

from torch_ampdev.fp8.meta import MetaLink
from torch_ampdev.fp8.mirror import Mirror, number_in
from torch_ampdev.fp8.payload import Payload, PayloadView, payload_of

aten = torch.ops.aten

# With three bits of mantissa, a sum stops growing after about sixteen equal terms. So a longer sum
# than this is kept in fp16.
MOST_FP8_TERMS = 4

# Each returns NotImplemented for arguments that it has no shortcut for.
_SHORTCUTS: dict[Any, Callable[..., Any]] = {}


def run(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    # Under inference mode, composite ops such as `to` and `reshape` arrive whole.
    if func._can_decompose():
        return func.decompose(*args, **kwargs)
    if func.is_view and func is not aten.view.dtype:
        return _view(func, *args, **kwargs)
    if func in _SHORTCUTS:
        result = _SHORTCUTS[func](*args, **kwargs)
        if result is not NotImplemented:
            return result
    return _run_on_true_values(func, args, kwargs)


def _view(func: Any, base: PayloadView, *args: Any, **kwargs: Any) -> Any:
    with torch.inference_mode(base.is_inference()):
        views = func(payload_of(base).value, *args, **kwargs)
        return tree_map_only(
            torch.Tensor, lambda view: type(base)(base.payload, base.nominal_dtype, view), views
        )


def _run_on_true_values(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if torch.Tag.inplace_view in func.tags:
        raise NotImplementedError(f"{func} cannot reshape a ScalingTensor in place. Take a view.")
    # The schemas of collectives do not say what they write.
    is_collective = func.namespace == "c10d"
    given = dict(zip((formal.name for formal in func._schema.arguments), args, strict=False))
    given |= kwargs
    written = [given.get(f.name) for f in func._schema.arguments if f.is_write or is_collective]
    wholes = {
        id(tensor.payload): (tensor.payload, tensor.payload.decode(tensor.nominal_dtype))
        for tensor in tree_leaves(written)
        if isinstance(tensor, PayloadView)
    }
    originals: dict[int, PayloadView] = {}

    def decode(tensor: PayloadView) -> torch.Tensor:
        if id(tensor.payload) not in wholes:
            return payload_of(tensor).decode(tensor.nominal_dtype)
        stand_in = tensor.within(wholes[id(tensor.payload)][1])
        originals[id(stand_in)] = tensor
        return stand_in

    args, kwargs = tree_map_only(PayloadView, decode, (args, kwargs))
    result = func(*args, **kwargs)
    if is_collective:
        dist.Work.unbox(tree_leaves(result)[-1]).wait()
    for payload, whole in wholes.values():
        _store(payload, Payload(whole))
    return tree_map_only(torch.Tensor, lambda tensor: originals.get(id(tensor), tensor), result)


def _store(target: Payload, source: Payload) -> None:
    target.replace(source.encode(target.value.dtype)[0])


def _shortcut(*funcs: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        _SHORTCUTS.update(dict.fromkeys(funcs, function))
        return function

    return register


def _is_whole(tensor: object) -> bool:
    return isinstance(tensor, PayloadView) and tensor.is_whole()


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) or (torch.is_tensor(value) and value.numel() == 1)


def _is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


@_shortcut(aten.clone.default)
def _clone(tensor: PayloadView, **_: Any) -> Any:
    own = payload_of(tensor)
    value = own.value.clone(memory_format=torch.contiguous_format)
    return type(tensor)(Payload(value, own.scale_inv, tensor.payload.terms), tensor.nominal_dtype)


@_shortcut(aten._to_copy.default)
def _convert(tensor: PayloadView, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    own, dtype = payload_of(tensor), dtype or tensor.nominal_dtype
    if device in (None, tensor.device):
        is_narrow = dtype in (torch.float16, torch.bfloat16)
        return own.decode(dtype) if is_narrow else own.decode().to(dtype)
    moved = Payload(own.value.contiguous().to(device), own.scale_inv)
    return type(tensor)(moved, dtype) if dtype == tensor.nominal_dtype else moved.decode().to(dtype)


@_shortcut(aten.copy_.default)
def _copy(target: Any, source: torch.Tensor, non_blocking: bool = False) -> Any:
    if not _is_whole(target):
        return NotImplemented
    if _is_whole(source) and source.shape == target.shape and _copy_with_meta(target, source):
        return target
    _store(target.payload, Payload(source.float().to(target.device).expand(target.shape)))
    return target


def _copy_with_meta(target: PayloadView, source: Any) -> bool:
    """`t.copy_(x.cast(qtype, t.meta))` is how MS-AMP updates a tensor, and t keeps its meta."""
    old, new = target.payload.link, source.payload.link
    if not (isinstance(old, MetaLink) and isinstance(new, MetaLink)):
        return False
    if old.meta is not new.meta or not new.is_current():
        return False
    target.payload.replace(payload_of(source.to(target.device)))
    new.meta.release_tensors()
    target.payload.link = MetaLink(new.meta)
    return True


@_shortcut(aten.zero_.default)
def _zero(tensor: PayloadView) -> Any:
    if not tensor.is_whole():
        return NotImplemented
    # A sum that was widened starts again in FP8.
    was_widened = tensor.payload.terms > MOST_FP8_TERMS
    dtype = torch.float8_e4m3fn if was_widened else tensor.payload.value.dtype
    tensor.payload.replace(Payload(torch.zeros_like(tensor.payload.value, dtype=dtype), terms=0))
    return tensor


@_shortcut(aten.mul_.Tensor, aten.mul_.Scalar)
def _multiply(tensor: Any, factor: Any) -> Any:
    if not (_is_whole(tensor) and _is_number(factor)):
        return NotImplemented
    tensor.payload.scale_inv *= number_in(factor)
    return tensor


@_shortcut(aten.div_.Tensor, aten.div_.Scalar)
def _divide(tensor: Any, divisor: Any) -> Any:
    number = number_in(divisor) if _is_number(divisor) else 0
    return _multiply(tensor, 1 / number) if number else NotImplemented


def accumulate(total: PayloadView, term: torch.Tensor) -> PayloadView:
    """Add a gradient to the sum of the earlier ones."""
    payload = total.payload
    is_fp8 = payload.value.dtype.itemsize == 1
    terms = payload.terms + 1 if is_fp8 else payload.terms
    dtype = torch.float16 if terms > MOST_FP8_TERMS else payload.value.dtype
    payload.replace(Payload(payload.decode().add_(term.float())).encode(dtype)[0])
    payload.terms = terms
    return total


# Autograd sums and copies gradients with the next three, and the results should stay small.
@_shortcut(aten.add_.Tensor)
def _add_in_place(total: Any, term: Any, alpha: float = 1) -> Any:
    is_sum = _is_in_backward() and alpha == 1 and _is_whole(total) and torch.is_tensor(term)
    return accumulate(total, term) if is_sum else NotImplemented


@_shortcut(aten.add.Tensor)
def _add(first: Any, second: Any, alpha: float = 1) -> Any:
    if _is_whole(first) and _is_whole(second) and first.shape == second.shape:
        return _add_in_place(_clone(first), second, alpha)
    return NotImplemented


@_shortcut(aten.new_empty_strided.default)
def _new_gradient(like: PayloadView, size: Any, stride: Any, dtype: Any = None, **_: Any) -> Any:
    is_alike = (tuple(size), tuple(stride), dtype) == (
        like.shape,
        like.stride(),
        like.nominal_dtype,
    )
    return _clone(like) if _is_in_backward() and is_alike else NotImplemented


@_shortcut(aten.linalg_vector_norm.default)
def _norm(
    tensor: PayloadView, order: float = 2, dim: Any = None, keep: bool = False, dtype: Any = None
) -> Any:
    if dim is not None or keep or order not in (2, math.inf):
        return NotImplemented
    own = payload_of(tensor)
    norm = own.norm() if order == 2 else own.amax()
    result = torch.full((), norm, dtype=torch.float64, device=tensor.device)
    return result.to(dtype or tensor.nominal_dtype)


@_shortcut(aten._amp_foreach_non_finite_check_and_unscale_.default)
def _unscale(gradients: list[Any], found_inf: torch.Tensor, inv_scale: torch.Tensor) -> Any:
    """Unscaling changes only the scales, and they are NaN after an overflow."""
    payloads = [tensor.payload for tensor in gradients if isinstance(tensor, PayloadView)]
    ordinary = [tensor for tensor in gradients if not isinstance(tensor, PayloadView)]
    scales = Mirror(payload.scale_inv for payload in payloads)
    for tensors in filter(None, ([scales.tensor(found_inf.device)], ordinary)):
        torch._amp_foreach_non_finite_check_and_unscale_(tensors, found_inf, inv_scale)
    for payload, scale_inv in zip(payloads, scales.get(), strict=True):
        payload.scale_inv = scale_inv

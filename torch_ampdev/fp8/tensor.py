"""A tensor that is stored in few bits, times a scale, with MS-AMP's methods."""

import builtins
import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.hooks import RemovableHandle

from torch_ampdev import _hazards
from torch_ampdev.fp8 import dispatch, overrides
from torch_ampdev.fp8.dtypes import ORDINARY_FLOATS, Dtypes, check_qtype
from torch_ampdev.fp8.hooks import HookManager
from torch_ampdev.fp8.meta import MetaLink, ScalingMeta, describe, meta_of
from torch_ampdev.fp8.payload import Payload, PayloadView, payload_of


class ScalingTensor(PayloadView):
    """Made by `Tensor.cast`, or as `ScalingTensor(value, meta)`, which shares both.

    As in MS-AMP, `dtype` is that of the storage: uint8 for FP8. To autograd and to every op it is a
    tensor of `nominal_dtype`, the dtype that it was cast from. So it can be a parameter or a
    gradient, and scalers, hooks and DDP need no patching.
    """

    # Those of the layer whose weight it is.
    _scaling_metas: dict[str, ScalingMeta]
    _compares_by_identity = False

    def __new__(
        cls,
        payload: Any = None,
        nominal_dtype: Any = torch.float32,
        view: torch.Tensor | None = None,
        *,
        value: torch.Tensor | None = None,
        meta: ScalingMeta | None = None,
    ) -> "ScalingTensor":
        if isinstance(nominal_dtype, ScalingMeta):
            meta, nominal_dtype = nominal_dtype, torch.float32
        if not isinstance(payload, Payload):
            payload = _shared_payload(payload if value is None else value, meta)
        return super().__new__(cls, payload, nominal_dtype, view)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return overrides.run(func, types, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return dispatch.run(func, args, kwargs or {})

    @property
    def qtype(self) -> Dtypes:
        return Dtypes(self.payload.value.dtype)

    @property
    def dtype(self) -> torch.dtype:  # type: ignore[override]
        return Dtypes.get_dtype_from_qtype(self.qtype)

    @property
    def value(self) -> torch.Tensor:
        """The stored values, which are the true ones times `meta.scale`."""
        return payload_of(self).value.view(self.dtype)

    @property
    def meta(self) -> ScalingMeta:
        """The format, the scale and the amax. It is live, and shared with the tensor's views."""
        return meta_of(self.payload)

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, new: torch.Tensor) -> None:
        if not isinstance(new, ScalingTensor):
            new = cast(new, self.qtype)
        torch._C.TensorBase.data.__set__(self, new)  # type: ignore[attr-defined]
        self.payload = new.payload

    def has_inf_or_nan(self) -> builtins.bool:
        return not math.isfinite(self.payload.scale_inv)

    def cast_(self, qtype: Dtypes) -> "ScalingTensor":
        """Change the format in place, for every view too."""
        check_qtype(qtype)
        self.payload.replace(self.payload.encode(qtype.value)[0])
        return self

    def fp8_transpose(self) -> torch.Tensor:
        check_fp8(self.qtype)
        return self.detach().t().clone()

    def pad(self, pad: Sequence[int]) -> "ScalingTensor":
        """Zeros around the values, as `F.pad` puts them."""
        padded = torch.nn.functional.pad(self.value, pad).contiguous().view(self.qtype.value)
        return ScalingTensor(Payload(padded, self.payload.scale_inv), self.nominal_dtype)

    def register_backward_post_hook(self, fn: Callable[..., Any]) -> RemovableHandle:
        """After each backward, call `fn` as a `HookManager` does, with the gradient."""
        hooks = HookManager()
        hooks.register_hook(fn)
        return self.register_post_accumulate_grad_hook(lambda tensor: hooks(tensor.grad))

    def type(self, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        """FP8 has no type among torch's, so it goes by the name of this class, as in MS-AMP."""
        if dtype is None and Dtypes.is_fp8_qtype(self.qtype):
            return f"{__package__}.{ScalingTensor.__name__}"
        return super().type(dtype, *args, **kwargs)

    def __eq__(self, other: object) -> Any:
        if self._compares_by_identity and isinstance(other, ScalingTensor):
            return self is other
        return super().__eq__(other)

    __hash__ = torch.Tensor.__hash__

    def is_floating_point(self) -> builtins.bool:
        """False, so that `Module.half()` and its kin leave the format alone."""
        return False

    def to(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        """A move keeps the format, and naming a dtype gives an ordinary tensor."""
        wants_copy = kwargs.pop("copy", False)
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        if dtype in (torch.uint8, torch.int8):
            _hazards.refuse(
                TypeError(
                    f"A ScalingTensor's .to({dtype}) would truncate its true values, and MS-AMP "
                    "refuses it. Use .value for the stored bytes, or .cast for another format."
                )
            )
        moved = torch.Tensor.to(self, device=device)
        if dtype is not None:
            return torch.Tensor.to(moved, dtype, copy=True)
        return moved.clone() if wants_copy and moved is self else moved

    def float(self) -> torch.Tensor:
        return self.to(torch.float32)

    def half(self) -> torch.Tensor:
        return self.to(torch.float16)

    def bfloat16(self) -> torch.Tensor:
        return self.to(torch.bfloat16)

    def data_ptr(self) -> int:
        return self.value.data_ptr()

    def tolist(self) -> Any:
        return self.float().tolist()

    def __repr__(self) -> str:  # type: ignore[override]
        return f"ScalingTensor({self.detach().float()}, meta={describe(payload_of(self))})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        own = payload_of(self)
        attributes = {name: item for name, item in vars(self).items() if name not in _NOT_PICKLED}
        contents = (own.value.contiguous(), own.scale_inv, self.nominal_dtype, self.requires_grad)
        return _rebuild, (*contents, attributes)

    def __deepcopy__(self, memo: dict[int, Any]) -> "ScalingTensor":
        copied = _rebuild(*copy.deepcopy(self.__reduce_ex__(None)[1], memo))
        copied.grad = copy.deepcopy(self.grad, memo)
        return copied


_NOT_PICKLED = ("payload", "_scaling_metas")


class _ParameterCheck(type(torch.Tensor)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, ScalingTensor) and isinstance(instance, torch.nn.Parameter)


class ScalingParameter(ScalingTensor, metaclass=_ParameterCheck):
    """A ScalingTensor that is a parameter. As with `nn.Parameter`, that is a mark, not its class.

    As in MS-AMP, one that is made by this constructor equals no scaled tensor but itself.
    """

    def __new__(cls, tensor: ScalingTensor, requires_grad: bool = True) -> Any:
        if not isinstance(tensor, ScalingTensor):
            raise TypeError(
                f"ScalingParameter takes a ScalingTensor, not a {type(tensor).__name__}. "
                "Call .cast(qtype) first."
            )
        parameter: Any = torch.nn.Parameter(tensor, requires_grad)
        parameter._compares_by_identity = True
        return parameter


def stored_values(value: torch.Tensor, qtype: Dtypes) -> torch.Tensor:
    """MS-AMP's bare values, in torch's dtype for their format."""
    expected = Dtypes.get_dtype_from_qtype(qtype)
    if value.dtype not in (expected, qtype.value, Dtypes.qtype_to_dtype[qtype]):
        raise TypeError(f"The values are {value.dtype}, and a meta of {qtype} needs {expected}.")
    return value.detach().view(qtype.value)


def _shared_payload(value: object, meta: object) -> Payload:
    is_scaled = isinstance(value, ScalingTensor)
    if is_scaled or not (isinstance(value, torch.Tensor) and isinstance(meta, ScalingMeta)):
        raise TypeError(
            "ScalingTensor takes an ordinary tensor of stored values and a ScalingMeta, not a "
            f"{type(value).__name__} and a {type(meta).__name__}. To scale a tensor, call .cast."
        )
    payload = Payload(stored_values(value, meta.qtype).contiguous(), meta.last_scale_inv)
    # A copy of the values must not share their scale.
    if value.is_contiguous():
        payload.link = MetaLink(meta)
    return payload


def _rebuild(
    value: torch.Tensor,
    scale_inv: float,
    nominal_dtype: torch.dtype,
    requires_grad: bool,
    attributes: dict[str, Any],
) -> ScalingTensor:
    """Pickles name this function, so it must keep its place and its arguments."""
    is_scalable = isinstance(value, torch.Tensor) and value.is_floating_point()
    if not (is_scalable and isinstance(scale_inv, int | float)):
        raise ValueError("A stored ScalingTensor is damaged: it lacks its values or its scale.")
    tensor = ScalingTensor(Payload(value.clone(), scale_inv), nominal_dtype)
    vars(tensor).update(attributes)
    tensor.requires_grad_(requires_grad)
    return tensor


torch.serialization.add_safe_globals([_rebuild])


def nominal_dtype_of(tensor: torch.Tensor) -> torch.dtype:
    return tensor.nominal_dtype if isinstance(tensor, ScalingTensor) else tensor.dtype


def cast(
    tensor: torch.Tensor, qtype: Dtypes, meta: ScalingMeta | None = None, sync: bool = False
) -> ScalingTensor:
    """Store a tensor in `qtype` under a power-of-two scale. This is `Tensor.cast`.

    With `meta`, the scale also fits the earlier tensors in its window. It becomes the result's
    meta, and they keep their scales. With `sync`, every rank takes the same scale. The result is
    detached.
    """
    check_qtype(qtype)
    if meta is None:
        payload = _source(tensor).encode(qtype.value, _amax_of_all(tensor) if sync else 0.0)[0]
    else:
        if meta.qtype != qtype:
            raise ValueError(f"meta is for {meta.qtype}, and cannot be used for a cast to {qtype}.")
        meta.release_tensors()
        payload = encode(tensor, meta, sync)
        payload.link = MetaLink(meta)
    nominal = nominal_dtype_of(tensor)
    return ScalingTensor(payload, nominal if nominal in ORDINARY_FLOATS else torch.float32)


def fused_cast_transpose(
    tensor: torch.Tensor, qtype: Dtypes, meta: ScalingMeta | None = None, sync: bool = False
) -> tuple[ScalingTensor, torch.Tensor]:
    """An FP8 cast, and its contiguous transpose. This is `Tensor.fused_cast_transpose`."""
    check_fp8(qtype)
    scaled = cast(tensor, qtype, meta, sync)
    return scaled, scaled.fp8_transpose()


def check_fp8(qtype: Dtypes) -> None:
    if not Dtypes.is_fp8_qtype(qtype):
        raise TypeError(f"This takes kfloat8_e4m3 or kfloat8_e5m2, not {qtype}. Cast to one first.")


def encode(tensor: torch.Tensor, meta: ScalingMeta, sync: bool = False) -> Payload:
    """Each cast with a meta is a period of its history."""
    source = _source(tensor)
    meta.advance()
    if not (ScalingMeta.in_time_scaling or sync):
        return meta.clamp(source)
    payload = meta.fit(source, least_amax=_amax_of_all(tensor, meta.group) if sync else 0.0)
    if math.isnan(payload.scale_inv):
        meta.history = [math.nan, *meta.history[1:]]
    return payload


def _source(tensor: torch.Tensor) -> Payload:
    if tensor.layout != torch.strided:
        raise TypeError("Only dense tensors can be scaled. Call .to_dense() first.")
    return payload_of(tensor)


def _amax_of_all(tensor: torch.Tensor, group: Any = None) -> float:
    if not dist.is_initialized():
        return 0.0
    amax = torch.tensor(payload_of(tensor).amax(), device=tensor.device)
    dist.all_reduce(amax.nan_to_num_(math.inf, math.inf), dist.ReduceOp.MAX, group)
    return amax.item()

"""A scale, and the amax history that it is chosen from."""

import contextlib
import copy
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from torch_ampdev._native import device_type
from torch_ampdev.fp8.dtypes import Dtypes, Floating, check_qtype
from torch_ampdev.fp8.mirror import Mirror
from torch_ampdev.fp8.payload import Payload, ops


def _also_in_msamps_order(init: Callable[..., None]) -> Callable[..., None]:
    """MS-AMP's second argument is the scale, and ours is the window's size."""

    @functools.wraps(init)
    def reordered(self: Any, *args: Any, **kwargs: Any) -> None:
        second = args[1] if len(args) > 1 else 0
        if second is None or (isinstance(second, torch.Tensor) and second.is_floating_point()):
            names = ("qtype", "scale", "scale_inv", "amax", "window_size", "group")[: len(args)]
            return init(self, **dict(zip(names, args, strict=True)), **kwargs)
        return init(self, *args, **kwargs)

    return reordered


class ScalingMeta:
    """A format, a scale, and the largest magnitude seen in each of the last `window_size` periods.

    A scale fits the earlier periods and the tensor at hand, so no value is ever clamped. It does
    not depend on the rest of the current period, so casting a tensor again gives the same bits.
    `scale`, `scale_inv`, `amax` and `amax_counter` are live tensors.
    """

    # If False, a cast that is given a meta takes its `scale` as it stands, and clamps.
    in_time_scaling = True

    @_also_in_msamps_order
    def __init__(
        self,
        qtype: Dtypes,
        window_size: int = 1,
        *,
        scale: torch.Tensor | None = None,
        scale_inv: torch.Tensor | None = None,
        amax: torch.Tensor | None = None,
        group: Any = None,
    ) -> None:
        check_qtype(qtype)
        if window_size < 1:
            raise ValueError(f"window_size is {window_size}, and must be 1 or more.")
        self.qtype = qtype
        self.group = group
        # Whether the tensors must keep their memory, as `model_state` needs.
        self.locked = False
        self._device: torch.device | str = device_type
        self._scale, self._scale_inv = Mirror([1.0]), Mirror([1.0])
        self._amax = Mirror([0.0] * window_size)  # The current period comes first.
        self._counter = Mirror([0], torch.int32)
        self._has_seen_a_tensor = False
        self._weight_version: int | None = None
        for name, given in (("scale", scale), ("scale_inv", scale_inv), ("amax", amax)):
            if given is not None:
                setattr(self, name, given)

    @property
    def history(self) -> list[float]:
        return self._amax.get()

    @history.setter
    def history(self, amaxes: list[float]) -> None:
        self._amax.set(amaxes)
        self._has_seen_a_tensor = False

    @property
    def last_scale_inv(self) -> float:
        return self._scale_inv.get()[0]

    @last_scale_inv.setter
    def last_scale_inv(self, scale_inv: float) -> None:
        self._scale_inv.set([scale_inv])
        self._scale.set([1 / scale_inv if scale_inv else math.inf])

    @property
    def window_size(self) -> int:
        return len(self.history)

    @property
    def device(self) -> torch.device | str:
        """Where the tensors are made. Programs for "ampdev" have always got them on the CPU."""
        return self._device if device_type == "cuda" else "cpu"

    @property
    def amax(self) -> torch.Tensor:
        return self._amax.tensor(self.device)

    @amax.setter
    def amax(self, amax: torch.Tensor) -> None:
        if not torch.as_tensor(amax).numel():
            raise ValueError("amax is empty, and must have a value for each period of the window.")
        self._amax.assign(amax)

    @property
    def scale_inv(self) -> torch.Tensor:
        """What the stored values are multiplied by, to give the true ones."""
        return self._scale_inv.tensor(self.device, is_scalar=True)

    @scale_inv.setter
    def scale_inv(self, scale_inv: torch.Tensor | float) -> None:
        self._scale_inv.assign(_one_number("scale_inv", scale_inv))

    @property
    def scale(self) -> torch.Tensor:
        return self._scale.tensor(self.device, is_scalar=True)

    @scale.setter
    def scale(self, scale: torch.Tensor | float) -> None:
        self._scale.assign(_one_number("scale", scale))

    @property
    def amax_counter(self) -> torch.Tensor:
        """How many periods have ended."""
        return self._counter.tensor("cpu", is_scalar=True)

    @amax_counter.setter
    def amax_counter(self, count: torch.Tensor | int) -> None:
        self._counter.assign(_one_number("amax_counter", count))

    @property
    def is_cuda(self) -> bool:
        return self.scale.is_cuda

    def cuda(self) -> "ScalingMeta":
        """Move the tensors to the device, under either of its names."""
        for mirror, name in zip(self.mirrors(), ("scale", "scale_inv", "amax"), strict=False):
            if (tensor := getattr(self, name)).is_cpu:
                mirror.move_to(torch.zeros_like(tensor, device=device_type))
        return self

    def mirrors(self) -> tuple[Mirror, ...]:
        return self._scale, self._scale_inv, self._amax, self._counter

    def is_warmup(self) -> bool:
        return self._counter.get()[0] < self.window_size

    def is_in_time_scaling(self) -> bool:
        """Whether MS-AMP would scale by the tensor at hand, and not by earlier periods."""
        return ScalingMeta.in_time_scaling and (self.window_size == 1 or self.is_warmup())

    @staticmethod
    @contextlib.contextmanager
    def in_time_scaling_context(enabled: bool) -> Iterator[None]:
        before, ScalingMeta.in_time_scaling = ScalingMeta.in_time_scaling, enabled
        try:
            yield
        finally:
            ScalingMeta.in_time_scaling = before

    @staticmethod
    def compute_scaling_factor(
        amax: torch.Tensor, scale: torch.Tensor, fp_max: float, margin: int
    ) -> torch.Tensor:
        """The largest power of two that fits, over 2**margin, or `scale` if `amax` says nothing."""
        _, exponent = torch.frexp(fp_max / amax.double())
        fitting = torch.exp2(exponent - (1.0 + margin))
        return torch.where((amax > 0) & amax.isfinite(), fitting, scale)

    def reset_scaling_factor(self, qtype: Dtypes | None = None) -> None:
        """Fit `scale` to the current period's amax. `scale_inv` waits for the next cast."""
        qtype = qtype or self.qtype
        if qtype in (Dtypes.kfloat32, Dtypes.kbfloat16):
            self.scale.fill_(1)
        else:
            largest = Floating.qfp_max[qtype]
            self.scale.copy_(self.compute_scaling_factor(self.amax[0], self.scale, largest, 0))

    def copy_(self, src: "ScalingMeta") -> None:
        self.qtype, self._has_seen_a_tensor = src.qtype, src._has_seen_a_tensor
        for own, other in zip(self.mirrors(), src.mirrors(), strict=True):
            own.set(other.get())

    def clone(self) -> "ScalingMeta":
        clone = copy.copy(self)
        clone.group, clone._device = self.group, self._device
        return clone

    def encode(self, source: Payload, record: bool = True, least_amax: float = 0.0) -> Payload:
        """Tensors that this meta described until now keep their scale."""
        self.release_tensors()
        return self.fit(source, record, least_amax)

    def release_tensors(self) -> None:
        self._scale_inv = self._scale_inv.hand_over()

    def fit(self, source: Payload, record: bool = True, least_amax: float = 0.0) -> Payload:
        """Encode under a new scale, which becomes that of every tensor that has this meta."""
        if self.locked and any(mirror.has_moved() for mirror in self.mirrors()):
            raise RuntimeError(
                "A tensor of a locked ScalingMeta was given other memory, which model_state "
                "cannot see. Change it only in place, as with copy_."
            )
        current, *earlier = self.history
        least_amax = max([least_amax, *filter(math.isfinite, earlier)])
        encoded, amax = source.encode(self.qtype.value, least_amax)
        self.last_scale_inv = encoded.scale_inv
        if record and math.isfinite(amax):
            self._record(max(amax, current))
        return encoded

    def clamp(self, source: Payload) -> Payload:
        """As `fit`, but under the present `scale`."""
        [scale], amax, largest = self._scale.get(), source.amax(), Floating.qfp_max[self.qtype]
        if not (math.isfinite(amax) and 0 < scale < math.inf):
            return self.fit(source)
        values = source.decode().mul_(scale).clamp_(-largest, largest).contiguous()
        self.last_scale_inv = 1 / scale
        self._record(max(amax, self.history[0]))
        return Payload(ops.scale(values, 1.0, self.qtype.value), 1 / scale)

    def _record(self, amax: float) -> None:
        self._amax.set([amax, *self.history[1:]])
        self._has_seen_a_tensor = True

    def advance(self) -> None:
        """Start a new period, unless nothing finite was seen in this one."""
        current, *earlier = self.history
        if not math.isfinite(current):
            self.history = [0.0, *earlier]
        elif current or self._has_seen_a_tensor:
            self.history = [0.0, current, *earlier][:-1]
            self._counter.set([self._counter.get()[0] + 1])

    def follow(self, version: int | None) -> None:
        """A period lasts until the weight changes, so a recomputation falls in its forward's."""
        if self._weight_version not in (None, version):
            self.advance()
        self._weight_version = version

    def reset(self) -> None:
        self.history, self.last_scale_inv = [0.0] * self.window_size, 1.0
        self._counter.set([0])
        self._weight_version = None

    def __getstate__(self) -> dict[str, Any]:
        return {
            "qtype": self.qtype,
            "history": list(self.history),
            "last_scale_inv": self.last_scale_inv,
            "scale": self._scale.get()[0],
            "amax_counter": self._counter.get()[0],
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        ScalingMeta.__init__(self, state["qtype"])
        for name, value in state.items():
            setattr(self, name, value)

    def __repr__(self) -> str:
        [scale] = self._scale.get()
        return f"ScalingMeta({self.qtype}, scale={scale:g}, window_size={self.window_size})"


def _one_number(name: str, given: Any) -> Any:
    if (count := torch.as_tensor(given).numel()) != 1:
        raise ValueError(f"{name} has {count} values. A tensor is scaled as a whole, so give one.")
    return given


class MetaLink:
    """Keeps a payload's scale in a meta, until the meta goes on to describe another tensor."""

    def __init__(self, meta: ScalingMeta) -> None:
        self.meta, self._scale_inv = meta, meta._scale_inv

    def is_current(self) -> bool:
        return self.meta._scale_inv is self._scale_inv

    def read(self) -> float:
        return self._scale_inv.get()[0]

    def write(self, payload: Payload, scale_inv: float) -> None:
        self._scale_inv.set([scale_inv])
        if self.is_current():
            self.meta.last_scale_inv = scale_inv
            self.meta._record(payload.amax())


def describe(payload: Payload) -> ScalingMeta:
    """A new meta with the payload's format, scale and amax."""
    meta = ScalingMeta(Dtypes(payload.value.dtype))
    meta.history, meta.last_scale_inv = [payload.amax()], payload.scale_inv
    meta._device = payload.value.device
    return meta


def meta_of(payload: Payload) -> ScalingMeta:
    """The payload's live meta. It is made on demand, since keeping its amax takes a pass."""
    link = payload.link
    if not (isinstance(link, MetaLink) and link.is_current()):
        meta = describe(payload)
        if isinstance(link, MetaLink):
            # Other tensors over the same values may share this scale.
            meta._scale_inv = link._scale_inv
        link = payload.link = MetaLink(meta)
    return link.meta

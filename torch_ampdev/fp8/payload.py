"""Values and their scale: what a scaled tensor holds, and what the native ops work on."""

import builtins
import dataclasses
from typing import Protocol

import torch
from typing_extensions import Self

from torch_ampdev import _native  # noqa: F401  (It defines the ops.)

ops = torch.ops.ampdev_fp8


class Link(Protocol):
    """Holds a payload's scale where a program can see it and change it."""

    def read(self) -> float: ...
    def write(self, payload: "Payload", scale_inv: float) -> None: ...


@dataclasses.dataclass(init=False, eq=False)
class Payload:
    """Stands for `value * scale_inv`. If an inf or a NaN went in, `scale_inv` is NaN."""

    value: torch.Tensor
    # How many separately rounded gradients have been added up in it.
    terms: int
    link: Link | None

    def __init__(self, value: torch.Tensor, scale_inv: float = 1.0, terms: int = 1) -> None:
        self.value, self._scale_inv, self.terms, self.link = value, scale_inv, terms, None

    @property
    def scale_inv(self) -> float:
        return self._scale_inv if self.link is None else self.link.read()

    @scale_inv.setter
    def scale_inv(self, scale_inv: float) -> None:
        self._scale_inv = scale_inv
        if self.link is not None:
            self.link.write(self, scale_inv)

    def decode(self, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return ops.scale(self.value, self.scale_inv, dtype)

    def encode(self, dtype: torch.dtype, least_amax: float = 0.0) -> tuple["Payload", float]:
        """A contiguous copy under the largest scale that fits it and `least_amax`, and its amax."""
        value, scale_inv, amax = ops.quantize(self.value, self.scale_inv, dtype, least_amax)
        return Payload(value, scale_inv), amax

    def amax(self) -> float:
        return ops.measure(self.value)[0] * abs(self.scale_inv)

    def norm(self) -> float:
        return ops.measure(self.value)[1] ** 0.5 * abs(self.scale_inv)

    def replace(self, other: "Payload") -> None:
        # Whatever shares the scale may share the values, and the two must change together.
        old, new = self.value, other.value
        if self.link and (old.dtype, old.shape, old.device) == (new.dtype, new.shape, new.device):
            old.copy_(new)
        else:
            self.value, self.link = new, None
        self.scale_inv, self.terms = other.scale_inv, other.terms


class PayloadView(torch.Tensor):
    """A tensor whose elements lie in a payload. It is all that ops need of a ScalingTensor."""

    # Shared with its views, and contiguous.
    payload: Payload

    def __new__(
        cls,
        payload: Payload,
        nominal_dtype: torch.dtype = torch.float32,
        view: torch.Tensor | None = None,
    ) -> Self:
        view = payload.value if view is None else view
        self = torch.Tensor._make_wrapper_subclass(
            cls,
            view.shape,
            view.stride(),
            view.storage_offset() - payload.value.storage_offset(),
            dtype=nominal_dtype,
            device=view.device,
        )
        self.payload = payload
        return self

    @property
    def nominal_dtype(self) -> torch.dtype:
        return super().dtype

    def is_whole(self) -> builtins.bool:
        """Whether this is all of the payload in its own order, and not another view of it."""
        value = self.payload.value
        return self.shape == value.shape and self.is_contiguous() and not self.storage_offset()

    def within(self, whole: torch.Tensor) -> torch.Tensor:
        """The same view of a tensor that is laid out as the payload is."""
        if self.is_whole():
            return whole
        offset = whole.storage_offset() + self.storage_offset()
        return whole.as_strided(self.shape, self.stride(), offset)


def payload_of(tensor: torch.Tensor) -> Payload:
    """The values of any tensor, to be read. An ordinary one has a scale of 1."""
    if not isinstance(tensor, PayloadView):
        return Payload(tensor.detach())
    with torch._C.DisableTorchFunctionSubclass():
        return Payload(tensor.within(tensor.payload.value), tensor.payload.scale_inv)

"""Numbers that the host reads and writes freely, and that a program can also hold as a tensor.

A GPU's kernels would take scales from device memory. Ours take them as arguments, and reaching that
memory in place stands for it: unlike `item`, it does not count as waiting for the device.
"""

import ctypes
from collections.abc import Iterable
from typing import Any

import torch

from torch_ampdev._native import device_type
from torch_ampdev.ampdev import is_current_stream_capturing

_C_TYPES: dict[torch.dtype, Any] = {torch.float32: ctypes.c_float, torch.int32: ctypes.c_int32}


def number_in(value: Any) -> float:
    """A number, or the one element of a tensor."""
    if not isinstance(value, torch.Tensor) or value.device.type != device_type:
        return float(value)
    element = value.detach().reshape(()).to(torch.float64, copy=True)
    # Neither a fake tensor nor one in a graph that is being captured has a value yet.
    if type(element) is not torch.Tensor or is_current_stream_capturing():
        return float(element)
    return ctypes.c_double.from_address(element.data_ptr()).value


class Mirror:
    """A plain list until its tensor is first asked for. From then on the tensor holds the truth."""

    def __init__(self, numbers: Iterable[float], dtype: torch.dtype = torch.float32) -> None:
        self._numbers, self._dtype = list(numbers), dtype
        self._tensor: torch.Tensor | None = None
        self._address = 0

    def get(self) -> list[Any]:
        return self._numbers if self._tensor is None else self._memory()[:]

    def set(self, numbers: Iterable[float]) -> None:
        numbers = list(numbers)
        if len(numbers) != len(self._numbers):
            self._tensor = None
        self._numbers = numbers
        if self._tensor is not None:
            self._memory()[:] = numbers

    def tensor(self, device: torch.device | str, *, is_scalar: bool = False) -> torch.Tensor:
        """The same tensor each time. `device` and `is_scalar` say how the first call makes it."""
        if self._tensor is None:
            shape = () if is_scalar else (len(self._numbers),)
            with torch.inference_mode(False):
                self.move_to(torch.zeros(shape, dtype=self._dtype, device=device))
        assert self._tensor is not None
        return self._tensor

    def move_to(self, memory: torch.Tensor) -> None:
        """Keep the numbers in `memory`. A tensor that was given out follows them there."""
        numbers = self.get()
        if self._tensor is None:
            self._tensor = memory
        else:
            self._tensor.data = memory.view(self._tensor.shape)
        self._address = memory.data_ptr()
        self.set(numbers)

    def assign(self, given: Any) -> None:
        """Take numbers, or a tensor. One of the right kind is kept, so it stays live."""
        if isinstance(given, torch.Tensor) and self._can_hold(given):
            self._tensor, self._numbers = given, [0] * given.numel()
            self._address = self._address or given.data_ptr()
        else:
            self.set(torch.as_tensor(given, dtype=self._dtype, device="cpu").flatten().tolist())

    def hand_over(self) -> "Mirror":
        """Give the tensor to a new mirror, and keep the present numbers."""
        heir = Mirror(self.get(), self._dtype)
        heir._tensor, heir._address = self._tensor, self._address
        self._numbers, self._tensor = list(heir._numbers), None
        return heir

    def has_moved(self) -> bool:
        """Whether the program has put other memory in the place of the tensor's."""
        return self._tensor is not None and self._tensor.data_ptr() != self._address

    def _can_hold(self, tensor: torch.Tensor) -> bool:
        return (
            type(tensor) is torch.Tensor
            and (tensor.dtype, tensor.layout) == (self._dtype, torch.strided)
            and tensor.device.type in ("cpu", device_type)
            and tensor.is_contiguous()
            and tensor.storage_offset() * tensor.itemsize + tensor.nbytes
            <= tensor.untyped_storage().nbytes()
        )

    def _memory(self) -> Any:
        tensor, count = self._tensor, len(self._numbers)
        if tensor is None or tensor.numel() != count or not self._can_hold(tensor):
            raise RuntimeError(
                f"A ScalingMeta's tensor no longer holds {count} contiguous values of "
                f"{self._dtype}. Change it only in place, as with copy_."
            )
        return (_C_TYPES[self._dtype] * count).from_address(tensor.data_ptr())

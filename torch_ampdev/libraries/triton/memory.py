"""What a kernel may address. It works on the tensors' own memory, so each access is checked."""

from pathlib import Path
from typing import Any

import numpy as np

from torch_ampdev import ampdev
from torch_ampdev._native import device_type
from torch_ampdev.libraries.triton.place import Place

# CUDA's allocator puts tensors together in segments of up to this size. An access that misses by
# less may well hit another tensor, and no fault.
_SEGMENT = 20 * 2**20


class Memory:
    def __init__(self, place: Place) -> None:
        self._place = place
        self._ranges: list[tuple[int, int]] = []
        self._argument_count = 0
        self._follows_integers = False

    def admit(self, argument: Any, is_pointer: bool) -> Any:
        """The value that a GPU is passed for the next argument."""
        position = self._argument_count
        self._argument_count += 1
        if not is_pointer:
            return argument
        address = argument.data_ptr() if hasattr(argument, "data_ptr") else argument or 0
        if not address:
            return 0
        # `triton.reinterpret` wraps a tensor.
        tensor = getattr(argument, "base", argument)
        if not hasattr(tensor, "untyped_storage"):
            self.follow_integers()
            return address
        if tensor.device.type != device_type:
            if not tensor.is_pinned():
                raise ValueError(
                    f"Pointer argument (at {position}) cannot be accessed from Triton (cpu tensor?)"
                )
        elif tensor.device.index != ampdev.current_device():
            self._place.warn(
                f"runs on the current device, {ampdev.current_device()}, and has a tensor of "
                f"{tensor.device}. A GPU refuses that without peer access. Select the tensor's "
                "device around the launch."
            )
        storage = tensor.untyped_storage()
        self._ranges.append((storage.data_ptr(), storage.data_ptr() + storage.nbytes()))
        return address

    def follow_integers(self) -> None:
        """A pointer made from an integer may be any tensor's, so allow all writable memory."""
        if self._follows_integers:
            return
        self._follows_integers = True
        for line in Path("/proc/self/maps").read_text().splitlines():
            addresses, permissions, *_ = line.split()
            if permissions.startswith("rw"):
                start, end = addresses.split("-")
                self._ranges.append((int(start, 16), int(end, 16)))

    def check(self, addresses: np.ndarray, mask: np.ndarray, size: int, verb: str) -> np.ndarray:
        """The mask, less the lanes that miss every tensor."""
        active = addresses[mask]
        if not active.size:
            return mask
        low, high = int(active.min()), int(active.max()) + size
        if any(start <= low and high <= end for start, end in self._ranges):
            return mask
        if (mask & ~self._within(addresses, size, _SEGMENT)).any():
            raise RuntimeError(
                f"CUDA error: an illegal memory access was encountered. {self._place} {verb} far "
                "outside its tensors. Check its offsets and masks."
            )
        allowed = mask & self._within(addresses, size, 0)
        if (allowed != mask).any():
            self._place.warn(
                f"{verb} outside its tensors, where a GPU may have other tensors or nothing. "
                "Those elements are skipped here. Mask them."
            )
        return allowed

    def _within(self, addresses: np.ndarray, size: int, margin: int) -> np.ndarray:
        found = np.zeros(addresses.shape, bool)
        for start, end in self._ranges:
            found |= (addresses >= max(start - margin, 0)) & (addresses <= end + margin - size)
        return found

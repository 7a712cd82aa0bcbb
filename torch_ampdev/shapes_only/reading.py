"""Printing, listing and pickling tensors whose values are unknown."""

import functools
from typing import Any

import torch

from torch_ampdev._native import _C
from torch_ampdev.shapes_only import sizes, values


def install() -> None:
    _print_as_they_stand()
    _list_with_shared_rows()
    _pickle_sizes_only()


def _print_as_they_stand() -> None:
    stock = torch._tensor_str._tensor_str

    @functools.wraps(stock)
    def tensor_str(*args: Any, **kwargs: Any) -> Any:
        with sizes.printing():
            return stock(*args, **kwargs)

    vars(torch._tensor_str)["_tensor_str"] = tensor_str


def _list_with_shared_rows() -> None:
    """A list takes 32 bytes a number, so a large tensor's repeats one row."""
    stock = torch.Tensor.tolist

    @functools.wraps(stock)
    def tolist(self: torch.Tensor) -> Any:
        if torch.compiler.is_compiling() or not _is_not_worth_listing(self):
            return stock(self)
        rows: Any = torch.zeros((), dtype=self.dtype, device="cpu").item()
        for size in reversed(self.shape):
            rows = [rows] * size
        return rows

    torch.Tensor.tolist = tolist  # type: ignore[assignment]


def _is_not_worth_listing(tensor: torch.Tensor) -> bool:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return False
    if tensor.is_nested or tensor.is_meta or not values.is_large(tensor.nbytes, tensor.dtype):
        return False
    # Known floats of this size are a weight file's, or zeros.
    is_huge = values.is_inexact(tensor.dtype) and tensor.nbytes > values.LARGEST_INTEGERS
    return is_huge or values.are_meaningless(tensor)


def _pickle_sizes_only() -> None:
    """Collectives on objects pickle their tensors."""
    stock = torch.TypedStorage.__reduce__

    @functools.wraps(stock)
    def reduce(self: torch.TypedStorage) -> Any:
        storage = self._untyped_storage
        is_large = storage.nbytes() >= values.UNBACKED_BYTES
        if is_large and values.are_meaningless(values.bytes_of(storage)):
            return _unknown_storage, (storage.nbytes(), self.dtype, storage.device)
        return stock(self)

    torch.TypedStorage.__reduce__ = reduce  # type: ignore[method-assign]


def _unknown_storage(nbytes: int, dtype: torch.dtype, device: torch.device) -> torch.TypedStorage:
    if not _C.is_shapes_only():
        raise RuntimeError("This tensor was pickled with AMPDEV_SHAPES_ONLY, and has no values.")
    whole = torch.empty(nbytes, dtype=torch.uint8, device=device)
    _C.set_values(whole, values.UNKNOWN)
    return torch.TypedStorage(wrap_storage=whole.untyped_storage(), dtype=dtype, _internal=True)

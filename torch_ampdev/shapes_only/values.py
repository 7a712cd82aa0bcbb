"""Which values are worth computing, and what stands in for the others."""

from collections.abc import Iterable

import torch

from torch_ampdev._native import _C

# What is known of a storage's values, as in csrc/observers/known_values.h. A result has the
# greatest of its inputs'.
KNOWN, ASSUMED, UNKNOWN = range(3)

# From this size up, a block reads as zeros, and takes a page only where it is written.
UNBACKED_BYTES = _C.UNBACKED_BYTES

# The largest tensor that is computed. Token ids, masks and indices decide sizes and branches.
LARGEST_FLOATS = 1 << 20
LARGEST_INTEGERS = 64 << 20

# The most that computed tensors hold at once. Floats stop first, which leaves room for integers.
# Many bytes are most often weights, in a storage that is being copied.
_BUDGET_OF_BYTES = 64 << 20
_BUDGET_OF_FLOATS = 256 << 20
_BUDGET_OF_INTEGERS = 512 << 20


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def is_large(nbytes: int, dtype: torch.dtype) -> bool:
    return nbytes > (LARGEST_FLOATS if is_inexact(dtype) else LARGEST_INTEGERS)


def is_within_budget(nbytes: int, dtype: torch.dtype) -> bool:
    budget = _BUDGET_OF_FLOATS if is_inexact(dtype) else _BUDGET_OF_INTEGERS
    if dtype in (torch.uint8, torch.int8) and nbytes > LARGEST_FLOATS:
        budget = _BUDGET_OF_BYTES
    return nbytes < UNBACKED_BYTES or _C.kept_bytes() + nbytes <= budget


def are_at_hand(tensor: torch.Tensor) -> bool:
    """Whether a tensor's values mean something, and are cheap to read."""
    return _C.values_of(tensor) != UNKNOWN and not is_large(tensor.nbytes, tensor.dtype)


def are_meaningless(tensor: torch.Tensor) -> bool:
    """Whether the host would read other values from the tensor than in a real run."""
    nbytes, dtype = tensor.nbytes, tensor.dtype
    is_readable = (
        tensor.is_cpu
        or tensor.is_meta
        or (not is_large(nbytes, dtype) and is_within_budget(nbytes, dtype))
    )
    return _C.values_of(tensor) != KNOWN or not is_readable


def bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def fills_its_storage(tensor: torch.Tensor) -> bool:
    return tensor.nbytes >= _C.storage_bytes(tensor)


def record(outputs: Iterable[torch.Tensor], values: int) -> None:
    """Note what a launch that ran has written."""
    for tensor in outputs:
        rest = KNOWN if fills_its_storage(tensor) else _C.values_of(tensor)
        _C.set_values(tensor, max(values, rest))
        if values != UNKNOWN and tensor.nbytes >= UNBACKED_BYTES:
            _C.count_as_kept(tensor)


def keep_finite(tensor: torch.Tensor) -> None:
    """Arithmetic on stand-ins may divide by zero or overflow, which says nothing of the program."""
    if tensor.is_floating_point() and tensor.itemsize > 1:
        tensor.nan_to_num_(1.0, 1.0, -1.0)


def forget(tensor: torch.Tensor, *, is_overwritten: bool) -> None:
    """Note that a skipped launch would have written `tensor`."""
    _C.set_values(tensor, UNKNOWN)
    if _C.storage_bytes(tensor) >= UNBACKED_BYTES:
        if fills_its_storage(tensor):
            _C.discard_pages(tensor)
    elif is_overwritten and tensor.is_floating_point() and tensor.itemsize > 1:
        tensor.fill_(1)  # Programs divide by a loss or a norm, and take its logarithm.
    elif is_overwritten:
        tensor.zero_()

"""Storages and legacy tensor types, for which torch's C++ calls CUDA's allocator by name."""

import contextlib
from typing import Any

import torch

from torch_ampdev._compat.patching import replace
from torch_ampdev._native import _C
from torch_ampdev.ampdev import tensor_types

_LAST = 99  # A priority among torch's deserializers.
_base: Any = torch._C.StorageBase
_set_default_tensor_type = torch._C._set_default_tensor_type
_torchs_types = {
    kind.__name__: kind for kind in torch._tensor_classes if kind.is_cuda and not kind.is_sparse
}
_type_chose_the_device = False


def install() -> None:
    replace(torch.UntypedStorage, __new__=staticmethod(_new_storage), resize_=_resize_storage)
    types = {name: kind for name, kind in vars(tensor_types).items() if name.endswith("Tensor")}
    torch._tensor_classes -= {getattr(torch.cuda, name) for name in types}
    torch._tensor_classes |= set(types.values())
    replace(torch.cuda, **types)
    replace(torch._C, _set_default_tensor_type=_set_default_type_and_device)
    torch.serialization.register_package(_LAST, lambda storage: None, _restore_from_ampdev)


def _new_storage(cls: type, *args: Any, **kwargs: Any) -> torch.UntypedStorage:
    device = kwargs.get("device")
    if device is None or torch.device(device).type != "cuda":
        return _base.__new__(cls, *args, **kwargs)
    # A storage is made outside every mode, such as the one that fakes tensors.
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        (contents,) = args or (0,)
        make: Any = torch.empty if isinstance(contents, int) else torch.tensor
        return make(contents, dtype=torch.uint8, device=device).untyped_storage()


def _resize_storage(self: torch.UntypedStorage, *args: Any, **kwargs: Any) -> torch.UntypedStorage:
    resize = _resize_on_device if self.device.type == "cuda" else _base.resize_
    return resize(self, *args, **kwargs)


def _resize_on_device(self: torch.UntypedStorage, size: int) -> torch.UntypedStorage:
    if size < 0:
        raise RuntimeError(f"A storage cannot be resized to {size} bytes")
    _C.resize_storage(self, size)
    return self


def _set_default_type_and_device(tensor_type: Any, *args: Any, **kwargs: Any) -> None:
    global _type_chose_the_device
    is_cuda = isinstance(tensor_type, tensor_types._TensorType)
    if is_cuda:
        with contextlib.suppress(TypeError):  # A CPU build refuses it.
            return _set_default_tensor_type(
                _torchs_types[tensor_type.__qualname__], *args, **kwargs
            )
    on_the_cpu = getattr(torch, tensor_type.__qualname__) if is_cuda else tensor_type
    _set_default_tensor_type(on_the_cpu, *args, **kwargs)
    if is_cuda or _type_chose_the_device:
        torch.set_default_device("cuda" if is_cuda else None)
    _type_chose_the_device = is_cuda


def _restore_from_ampdev(storage: Any, location: str) -> Any:
    """Open what was saved from the device under its own name."""
    name, colon, index = location.partition(":")
    if name != "ampdev":
        return None
    return torch.serialization.default_restore_location(storage, f"cuda{colon}{index}")

"""`torch.backends.cuda.can_use_flash_attention` and its kin, by the rules that choose a backend."""

import functools
import warnings
from collections.abc import Callable

import torch
from torch._C import _SDPAParams, _SDPBackend

from torch_ampdev._compat.patching import returning
from torch_ampdev._native import _C, device_type

_QUESTIONS = {
    "_can_use_flash_attention": _SDPBackend.FLASH_ATTENTION,
    "_can_use_mem_efficient_attention": _SDPBackend.EFFICIENT_ATTENTION,
    "_can_use_cudnn_attention": _SDPBackend.CUDNN_ATTENTION,
}


def install() -> None:
    names = vars(torch._C)
    for name, backend in _QUESTIONS.items():
        names[name] = _answer_for(backend, names[name])
    if device_type == "cuda":
        names["_is_flash_attention_available"] = returning(True)


def _answer_for(backend: _SDPBackend, stock: Callable[..., bool]) -> Callable[..., bool]:
    @functools.wraps(stock)
    def can_use(params: _SDPAParams, debug: bool) -> bool:
        if device_type not in ("cuda", params.query.device.type):
            return stock(params, debug)
        objection = _C.objection_to_attention(backend, params)
        if objection and debug:
            warnings.warn(objection, stacklevel=3)
        return objection is None

    return can_use

"""torchvision's ops run their CPU kernels. This adds what their CUDA kernels do differently."""

import ctypes
import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch

from torch_ampdev import _hazards
from torch_ampdev._native import device_type

_KEY = torch._C._dispatch_key_for_device(device_type)
_AUTOCAST_KEY = f"Autocast{_KEY}"

_RUN_IN_FP32 = ("nms", "roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool", "deform_conv2d")

# These add with atomics. Each has the name that CUDA's error gives it.
_NOT_DETERMINISTIC = {
    "_roi_align_backward": "roi_align_backward_kernel",
    "_roi_pool_backward": "roi_pool_backward_kernel",
    "_ps_roi_align_backward": "ps_roi_align_backward_kernel",
    "_ps_roi_pool_backward": "ps_roi_pool_backward_kernel",
    "_deform_conv2d_backward": "compute_grad_input",
}

_library = torch.library.Library("torchvision", "IMPL")


def install() -> None:
    if not hasattr(torch.ops.torchvision, "nms"):  # Its compiled part did not load.
        return
    for name in _RUN_IN_FP32:
        op = getattr(torch.ops.torchvision, name).default
        if not op.has_kernel_for_dispatch_key(_AUTOCAST_KEY):
            _library.impl(name, functools.partial(_run_in_fp32, op), _AUTOCAST_KEY)
    _wrap_kernel("nms", _nms)
    for name, kernel in _NOT_DETERMINISTIC.items():
        # On CUDA, roi_align has a deterministic form in Python, which "ampdev" never gets.
        if name != "_roi_align_backward" or device_type == "cuda":
            _wrap_kernel(name, functools.partial(_refuse_if_deterministic, kernel))


def _wrap_kernel(name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets the device's present kernel, and then the op's arguments."""
    kernel = torch.library.get_kernel(f"torchvision::{name}", _KEY)

    @torch._disable_dynamo
    def wrapped(keys: Any, *args: Any) -> Any:
        return wrapper(functools.partial(kernel.call_boxed, keys), *args)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        _library.impl(name, wrapped, _KEY, with_keyset=True)


@torch._disable_dynamo
def _run_in_fp32(op: Callable[..., Any], *args: Any) -> Any:
    """torchvision's autocast rule: compute in fp32, and give values in the input's dtype."""
    with torch.autocast(device_type, enabled=False):
        result = op(*map(_widen, args))
    if isinstance(result, tuple):
        return result[0].to(args[0].dtype), *result[1:]
    return result.to(args[0].dtype) if result.is_floating_point() else result


def _widen(value: Any) -> Any:
    is_narrow = isinstance(value, torch.Tensor) and value.is_floating_point() and value.itemsize < 4
    return value.float() if is_narrow else value


def _nms(nms: Callable[..., Any], boxes: torch.Tensor, scores: torch.Tensor, limit: float) -> Any:
    """CUDA's takes fp16 boxes, and scores of any dtype. It holds the threshold in fp32."""
    if boxes.dtype == torch.float16:
        boxes = boxes.float()
    if scores.dtype != boxes.dtype and scores.dim() == 1:
        # Only their order counts, which a cast might lose.
        scores = -scores.argsort(descending=True, stable=True).argsort().to(boxes.dtype)
    return nms(boxes, scores, ctypes.c_float(limit).value)


def _refuse_if_deterministic(name: str, kernel: Callable[..., Any], *args: Any) -> Any:
    if torch.are_deterministic_algorithms_enabled() and args[0].numel():
        fault = f"{name} does not have a deterministic implementation, but you set "
        if torch.is_deterministic_algorithms_warn_only_enabled():
            setting = "'torch.use_deterministic_algorithms(True, warn_only=True)'."
            warnings.warn(fault + setting, stacklevel=1)
        else:
            way_out = "Turn determinism off for this operation, or pass warn_only=True."
            setting = "'torch.use_deterministic_algorithms(True)'."
            _hazards.refuse(RuntimeError(f"{fault}{setting} {way_out}"))
    return kernel(*args)

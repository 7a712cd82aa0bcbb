"""What DLPack needs beyond torch's own conversion, which already shares the device's memory."""

import functools
from typing import Any

import torch
from torch.utils.dlpack import DLDeviceType

from torch_ampdev import ampdev
from torch_ampdev._compat.patching import replace
from torch_ampdev._hazards import refuse
from torch_ampdev._native import device_type
from torch_ampdev.ampdev.streams import _stream_with_handle

_PER_THREAD_STREAM = 2  # The largest of the numbers that name no particular stream.
_stock_export = torch.Tensor.__dlpack__
_stock_device = torch.Tensor.__dlpack_device__


def install() -> None:
    replace(torch.Tensor, __dlpack__=_export)
    if device_type != "cuda":
        replace(torch.Tensor, __dlpack_device__=_device)


@functools.wraps(_stock_export)
def _export(self: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if self.device.type == device_type and not torch.overrides.has_torch_function_unary(self):
        if self.device.index != ampdev.current_device():
            refuse(
                BufferError(
                    "Can't export tensors on a different CUDA device index. Expected: "
                    f"{self.device.index}. Current device: {ampdev.current_device()}."
                )
            )
        # torch would take the consumer's stream for a raw handle of CUDA's.
        stream = kwargs.get("stream")
        if type(stream) is int and stream > _PER_THREAD_STREAM:
            _stream_with_handle(stream, self.device).wait_stream(ampdev.current_stream(self.device))
            kwargs["stream"] = -1
    return _stock_export(self, *args, **kwargs)


@functools.wraps(_stock_device)
def _device(self: torch.Tensor) -> Any:
    """torch looks for a plugin's device under its name before renaming."""
    if self.device.type == device_type and not torch.overrides.has_torch_function_unary(self):
        return DLDeviceType.kDLExtDev, self.device.index
    return _stock_device(self)

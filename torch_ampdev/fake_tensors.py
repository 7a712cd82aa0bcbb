"""What FakeTensor must know of the device. Exported graphs hold views that its strides allow."""

import functools
from typing import Any

import torch
from torch._prims_common import suggest_memory_format

from torch_ampdev import _C
from torch_ampdev._native import device_type


def _cudnn_keeps_channels_last(dtype: torch.dtype) -> bool:
    # torch.export turns cuDNN off, but only while it traces.
    is_on = torch._C._get_cudnn_enabled() or torch.compiler.is_exporting()
    lacks_dtype = dtype == torch.bfloat16 and _C.current_model().major < 8
    return is_on and dtype != torch.float64 and not lacks_dtype


def install() -> None:
    stock = torch._C._conv_determine_backend_memory_format

    @functools.wraps(stock)
    def layout_of_convolution(input: torch.Tensor, weight: torch.Tensor, backend: Any) -> Any:
        """ATen finds no cuDNN, and so would not expect the channels to stay last."""
        if input.device.type != device_type:
            return stock(input, weight, backend)
        if device_type == "cuda" and not _cudnn_keeps_channels_last(input.dtype):
            return torch.contiguous_format
        layout = suggest_memory_format(input)
        return suggest_memory_format(weight) if layout == torch.contiguous_format else layout

    torch._C._conv_determine_backend_memory_format = layout_of_convolution

"""The copies between devices that `nn.DataParallel` and `torch.cuda.comm` make."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torch_ampdev._compat.patching import provide


def install() -> None:
    provide(
        torch._C,
        _broadcast=_broadcast,
        _broadcast_out=_broadcast_out,
        _broadcast_coalesced=_broadcast_coalesced,
        _scatter=_scatter,
        _scatter_out=_scatter_out,
        _gather=_gather,
        _gather_out=_gather_out,
    )


class _CountError(RuntimeError, ValueError):
    """A GPU raises the first, and earlier releases raised the second."""


def _require(condition: object, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


def _require_cuda(tensors: Sequence[Tensor], role: str) -> None:
    for index, tensor in enumerate(tensors):
        _require(
            tensor.is_cuda,
            f"Expected all {role} tensors to be CUDA tensors, but "
            f"{'output ' * (role == 'output')}tensor at index {index} has device '{tensor.device}'",
        )


def _require_stream_on(device: int, streams: Any, index: int) -> None:
    if streams and index < len(streams) and streams[index] is not None:
        _require(
            streams[index].device_index == device,
            f"Expected the device associated with the stream at index {index} (was "
            f"{streams[index].device_index}) to match the device supplied at that index "
            f"(expected {device})",
        )


def _resized(tensor: Tensor, dim: int, size: int) -> list[int]:
    shape = list(tensor.shape)
    shape[dim] = size
    return shape


def _move(tensor: Tensor, device: int, **options: Any) -> Tensor:
    _require(device >= 0, f"Expected non-negative device index, but got {device}")
    return tensor if device == tensor.get_device() else tensor.cuda(device, **options)


def _broadcast(tensor: Tensor, devices: Sequence[int]) -> list[Tensor]:
    options = {} if tensor.is_sparse else {"memory_format": torch.contiguous_format}
    return [_move(tensor, device, **options) for device in devices]


def _broadcast_out(tensor: Tensor, outs: Sequence[Tensor]) -> list[Tensor]:
    _require_cuda(outs, "output")
    for index, out in enumerate(outs):
        _require(
            out.shape == tensor.shape,
            "Expected all output tensors to have same shape as the source tensor "
            f"{list(tensor.shape)}, but output tensor at index {index} has shape {list(out.shape)}",
        )
    return [out.copy_(tensor) for out in outs]


def _broadcast_coalesced(
    tensors: Sequence[Tensor], devices: Sequence[int], buffer_size: int
) -> list[list[Tensor]]:
    _require(
        all(tensor.get_device() == devices[0] for tensor in tensors),
        f"All tensors must be on devices[0]: {devices[0]}",
    )
    return [[_move(tensor, device) for tensor in tensors] for device in devices]


def _scatter(
    tensor: Tensor, devices: Sequence[int], sizes: Sequence[int] | None, dim: int, streams: Any
) -> list[Tensor]:
    _require(devices, "Expected at least one device to scatter to")
    if sizes is not None and len(sizes) != len(devices):
        raise _CountError(
            "Expected devices and chunk_sizes to be of same length, but got "
            f"len(devices) = {len(devices)} and len(chunk_sizes) = {len(sizes)}"
        )
    chunks = tensor.chunk(len(devices), dim) if sizes is None else tensor.split(list(sizes), dim)
    for index, device in enumerate(devices[: len(chunks)]):
        if device != tensor.get_device():
            _require_stream_on(device, streams, index)
    return [_move(chunk, device) for chunk, device in zip(chunks, devices, strict=False)]


def _scatter_out(tensor: Tensor, outs: Sequence[Tensor], dim: int, streams: Any) -> list[Tensor]:
    _require(outs, "Expected at least one output tensor to scatter to")
    whole = tensor.size(dim)
    dim %= tensor.dim()
    _require_cuda(outs, "output")
    for index, out in enumerate(outs):
        _require(
            out.dim() == tensor.dim() and _resized(out, dim, whole) == list(tensor.shape),
            f"Output tensor at index {index} has incorrect shape: {list(out.shape)}. Expected same "
            f"shape except for scatter dim {dim} as the source tensor: {list(tensor.shape)}",
        )
        _require_stream_on(out.get_device(), streams, index)
    sizes = [out.size(dim) for out in outs]
    _require(
        sum(sizes) == whole,
        f"Total size for output tensors along scatter dim {dim} does not match the source tensor "
        f"size at dim {dim}. Expected {whole}, but got total size {sum(sizes)}",
    )
    return [out.copy_(chunk) for out, chunk in zip(outs, tensor.split(sizes, dim), strict=True)]


def _gathered_shape(tensors: Sequence[Tensor], dim: int) -> list[int]:
    if not tensors:
        raise _CountError("Expected at least one tensor to gather from")
    first = tensors[0]
    first.size(dim)  # It refuses a dimension that is out of range.
    _require_cuda(tensors, "input")
    for index, tensor in enumerate(tensors):
        _require(
            tensor.dim() == first.dim(),
            "Expected all input tensors to have the same number of dimensions, but tensor at "
            f"index {index} has {tensor.dim()} dimensions, (expected {first.dim()})",
        )
        expected = _resized(first, dim, tensor.size(dim))
        _require(
            list(tensor.shape) == expected,
            f"Input tensor at index {index} has invalid shape {list(tensor.shape)}, but expected "
            f"{expected}",
        )
    return _resized(first, dim, sum(tensor.size(dim) for tensor in tensors))


def _gather(tensors: Sequence[Tensor], dim: int, destination: int) -> Tensor:
    """The result has the first tensor's dtype, where `cat` alone would promote."""
    _gathered_shape(tensors, dim)
    device = torch.device("cpu") if destination == -1 else torch.device("cuda", destination)
    return torch.cat([tensor.to(device, tensors[0].dtype) for tensor in tensors], dim)


def _gather_out(tensors: Sequence[Tensor], out: Tensor, dim: int) -> Tensor:
    shape = _gathered_shape(tensors, dim)
    _require(
        list(out.shape) == shape,
        f"Expected out tensor to have shape {shape}, but got {list(out.shape)}",
    )
    return out.copy_(torch.cat([tensor.to(out) for tensor in tensors], dim))

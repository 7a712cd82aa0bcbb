"""Streams and events. Ops are synchronous: a stream is a name, and an event measures real time."""

import ctypes
from typing import Any

import torch

from torch_ampdev._native import _C, device_type
from torch_ampdev.ampdev._utils import DeviceLike, existing_device, existing_index
from torch_ampdev.ampdev.devices import current_device

# `cuda_stream` stands for an address. CUDA and DLPack give the smallest numbers special meanings.
STREAM_HANDLE_STEP = 256
_IPC_HANDLE_BYTES = 64

_priorities: dict[int, int] = {}  # By stream id, for those that have one.


class Stream(torch.Stream):
    def __new__(cls, device: DeviceLike = None, priority: int = 0, **identity: Any) -> "Stream":
        """A new stream, or the one with the given `stream_id`, `device_index` and `device_type`."""
        arguments = identity or {"device": existing_device(device), "priority": priority}
        stream = super().__new__(cls, **arguments)
        if priority < 0:
            _priorities[stream.stream_id] = max(priority, cls.priority_range()[1])
        return stream

    @staticmethod
    def priority_range() -> tuple[int, int]:
        """The least and the greatest priority."""
        return 0, -3

    @property
    def priority(self) -> int:
        return _priorities.get(self.stream_id, 0)

    @property
    def cuda_stream(self) -> int:
        return self.stream_id * STREAM_HANDLE_STEP

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.cuda_stream)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream  # The protocol's version comes first.

    def record_event(self, event: torch.Event | None = None) -> torch.Event:
        event = Event() if event is None else event
        event.record(self)
        return event


class Event(torch.Event):
    _is_interprocess: bool

    def __new__(
        cls,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
        external: bool = False,  # It matters only inside a CUDA graph.
        **options: Any,
    ) -> "Event":
        options.update(enable_timing=enable_timing, blocking=blocking, interprocess=interprocess)
        event = super().__new__(cls, torch.device(device_type), **options)
        event._is_interprocess = interprocess and not enable_timing
        return event

    @property
    def cuda_event(self) -> int:
        """It is 0 until the event is recorded."""
        return self.event_id

    def ipc_handle(self) -> bytes:
        """For `from_ipc_handle`. It carries no state, since a recorded event is always complete."""
        if not self._is_interprocess:
            raise torch.AcceleratorError(
                "CUDA error: invalid resource handle\nOnly an event made with interprocess=True, "
                "and without enable_timing, can be sent to another process."
            )
        if self.device.index is None:
            self.record()  # It gives the event its device.
        return bytes(_IPC_HANDLE_BYTES)

    @classmethod
    def from_ipc_handle(cls, device: DeviceLike, handle: bytes) -> "Event":
        if len(handle) != _IPC_HANDLE_BYTES:
            raise RuntimeError(
                f"cudaIpcEventHandle_t expects byte-like object of size {_IPC_HANDLE_BYTES}, but "
                f"got {len(handle)}"
            )
        _C.mark_in_use()
        event = cls(interprocess=True)
        event.record(current_stream(device))
        return event

    def elapsed_time(self, end_event: torch.Event) -> float:
        """Milliseconds from this event to `end_event`."""
        return _C.elapsed_time(self, end_event)  # torch.Event's own refuses a subclass.


def _stream_with_id(stream_id: int, like: torch.Stream) -> Stream:
    return Stream(stream_id=stream_id, device_index=like.device_index, device_type=like.device_type)


def _stream_with_handle(handle: int, device: DeviceLike) -> Stream:
    return _stream_with_id(handle // STREAM_HANDLE_STEP, current_stream(device))


def current_stream(device: DeviceLike = None) -> Stream:
    current = torch.accelerator.current_stream(existing_index(device))
    return _stream_with_id(current.stream_id, current)


def default_stream(device: DeviceLike = None) -> Stream:
    return _stream_with_id(0, current_stream(device))


def set_stream(stream: torch.Stream | None) -> None:
    """Select a stream and its device. `None` does nothing."""
    if stream is not None:
        torch.accelerator.set_stream(stream)


def is_current_stream_capturing() -> bool:
    return _C.is_current_stream_capturing()


class StreamContext:
    """Select a stream and its device for a block. `None` does nothing."""

    def __init__(self, stream: torch.Stream | None) -> None:
        self.stream = stream
        self._to_restore: list[tuple[Stream, Stream]] = []

    def __enter__(self) -> None:
        if self.stream is not None:
            self._to_restore.append(
                (current_stream(self.stream.device), current_stream(current_device()))
            )
            set_stream(self.stream)

    def __exit__(self, *exception: object) -> None:
        if self.stream is not None:
            for previous in self._to_restore.pop():
                set_stream(previous)


def stream(stream: torch.Stream | None) -> StreamContext:
    return StreamContext(stream)

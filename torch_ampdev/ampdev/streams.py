"""Streams and events. Ops run at once, so these only say what order a GPU would keep."""

import ctypes
from typing import Any

import torch

from torch_ampdev._hazards import refuse
from torch_ampdev._native import _C, device_type
from torch_ampdev.ampdev._utils import DeviceLike, existing_device, existing_index
from torch_ampdev.ampdev.devices import current_device
from torch_ampdev.ampdev.models import get_device_properties

# `cuda_stream` stands for an address. CUDA and DLPack give the smallest numbers special meanings.
STREAM_HANDLE_STEP = 256
_IPC_HANDLE_BYTES = 64


class Stream(torch.Stream):
    def __new__(cls, device: DeviceLike = None, priority: int = 0, **identity: Any) -> "Stream":
        """The next of a pool, or the one with a `stream_id`, `device_index` and `device_type`."""
        if isinstance(device, int) and device < 0:
            device = None
        arguments = identity or {"device": existing_device(device), "priority": priority}
        return super().__new__(cls, **arguments)

    def __repr__(self) -> str:
        return (
            f"<torch.{device_type}.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"
        )

    @staticmethod
    def priority_range() -> tuple[int, int]:
        """The least and the greatest priority."""
        return 0, -3

    @property
    def priority(self) -> int:
        return _C.stream_priority(self.stream_id)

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


class ExternalStream(Stream):
    """The stream whose `cuda_stream` is `stream_ptr`. No other library can have made one."""

    def __new__(cls, stream_ptr: int, device: DeviceLike = None) -> "ExternalStream":
        stream_id, rest = divmod(stream_ptr, STREAM_HANDLE_STEP)
        if rest or not 0 <= stream_id <= _C.POOLED_STREAMS:
            raise NotImplementedError(
                f"{stream_ptr:#x} is not the cuda_stream of one of torch's streams. Raw CUDA "
                "handles cannot work on torch_ampdev's emulated GPU. Use the library's plain "
                "PyTorch path."
            )
        like = current_stream(device)
        return torch.Stream.__new__(
            cls, stream_id=stream_id, device_index=like.device_index, device_type=like.device_type
        )


class Event(torch.Event):
    _is_interprocess: bool
    _is_timed: bool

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
        event._is_interprocess, event._is_timed = interprocess, enable_timing
        return event

    def __repr__(self) -> str:
        state = f"{self.cuda_event:#x}" if self.cuda_event else "uninitialized"
        return f"<torch.{device_type}.Event {state}>"

    @property
    def device(self) -> torch.device | None:  # type: ignore[override]
        """A CUDA event has none until it is recorded."""
        return super().device if self.cuda_event or device_type != "cuda" else None

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.cuda_event)

    def record(self, stream: torch.Stream | None = None) -> None:
        if self._is_interprocess and self._is_timed:
            refuse(
                torch.AcceleratorError(
                    "CUDA error: invalid argument\nAn event cannot have both enable_timing and "
                    "interprocess."
                )
            )
        super().record(stream)

    @property
    def cuda_event(self) -> int:
        """It is 0 until the event is recorded."""
        return self.event_id

    def ipc_handle(self) -> bytes:
        """For `from_ipc_handle`. It carries no state, since a recorded event is always complete."""
        if not self._is_interprocess or self._is_timed:
            raise torch.AcceleratorError(
                "CUDA error: invalid resource handle\nOnly an event made with interprocess=True, "
                "and without enable_timing, can be sent to another process."
            )
        if not self.cuda_event:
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


def get_stream_from_external(data_ptr: int, device: DeviceLike = None) -> Stream:
    return ExternalStream(data_ptr, device)


def default_stream(device: DeviceLike = None) -> Stream:
    return _stream_with_id(0, current_stream(device))


def set_stream(stream: torch.Stream | None) -> None:
    """Select a stream and its device. `None` does nothing."""
    if stream is not None:
        torch.accelerator.set_stream(stream)


def _sleep(cycles: int) -> None:
    """Keep the current stream busy for so many cycles of the card's clock."""
    _C.sleep(cycles / (get_device_properties(current_device()).clock_rate * 1000))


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

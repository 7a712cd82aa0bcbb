"""`ampdev run --report`: watches each process of a program, from `import torch` to its exit."""

import atexit
import os
import signal
import sys
import threading
from pathlib import Path

import torch

from torch_ampdev._command_startup import IS_THE_COMMAND
from torch_ampdev._native import _C
from torch_ampdev.numerics import files
from torch_ampdev.numerics.watcher import Watch

_PATH_VARIABLE = "AMPDEV_REPORT"
_MAIN_PROCESS_VARIABLE = "AMPDEV_REPORT_PID"


def request(path: str | None) -> None:
    """Ask it of the program that this process is about to become, if an option or variable does."""
    if path is not None:
        os.environ[_PATH_VARIABLE] = str(files.checked_path(path))
        os.environ[_MAIN_PROCESS_VARIABLE] = str(os.getpid())
    _requested_path()


def _requested_path() -> Path | None:
    if not os.environ.get(_PATH_VARIABLE):
        return None
    try:
        path = files.checked_path(os.environ[_PATH_VARIABLE])
    except (ValueError, OSError) as error:
        raise type(error)(f"{_PATH_VARIABLE} is {os.environ[_PATH_VARIABLE]!r}. {error}") from None
    os.environ[_PATH_VARIABLE] = str(path)  # A child may start in another folder.
    os.environ.setdefault(_MAIN_PROCESS_VARIABLE, str(os.getpid()))
    return path


class _ProcessWatch(Watch):
    def __init__(self, path: Path) -> None:
        super().__init__(None, raise_on_overflow=False, path=path)
        self._pid = os.getpid()
        self._is_main = os.environ[_MAIN_PROCESS_VARIABLE] == str(self._pid)
        self._requested = path

    def start(self) -> None:
        self.__enter__()
        _C.set_sync_handler(self._listener.note_sync)

    def finish(self) -> None:
        _C.set_sync_handler(None)
        self._listener.stop()
        recording = self._listener.recording
        # A data loader's worker has nothing to say, and a fork holds a copy of its parent's watch.
        if os.getpid() == self._pid and (self._is_main or recording.op_count()):
            print(f"\n{self}", file=sys.stderr, flush=True)
            if self._try_to_save():
                print(f"Report: {self._path}", file=sys.stderr, flush=True)

    def _try_to_save(self) -> bool:
        if self._path == self._requested and not self._is_main:
            self._path = self._requested.with_suffix(f".{process_name()}{self._requested.suffix}")
        return os.getpid() == self._pid and super()._try_to_save()


def process_name() -> str:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return f"rank{torch.distributed.get_rank()}"
    rank = os.environ.get("RANK", "")
    return f"rank{rank}" if rank.isdecimal() else f"pid{os.getpid()}"


def start_if_requested() -> None:
    if IS_THE_COMMAND or (path := _requested_path()) is None:
        return
    watch = _ProcessWatch(path)
    watch.start()
    atexit.register(watch.finish)

    def finish_and_die(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        try:
            watch.finish()
        finally:
            signal.raise_signal(number)

    # These would end the process without running what is registered for its exit.
    for number in (signal.SIGTERM, signal.SIGHUP):
        is_unclaimed = signal.getsignal(number) == signal.SIG_DFL
        if is_unclaimed and threading.current_thread() is threading.main_thread():
            signal.signal(number, finish_and_die)

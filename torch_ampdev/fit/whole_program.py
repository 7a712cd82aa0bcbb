"""The program's side of `ampdev fit`: probes each process, and ends it after a few steps."""

import atexit
import json
import multiprocessing.util
import os
import sys
import threading
import time
import weakref
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from torch_ampdev import shapes_only
from torch_ampdev._command_startup import IS_THE_COMMAND
from torch_ampdev._compat.dynamo import never_compile
from torch_ampdev.fit.measurement import Measurement
from torch_ampdev.fit.probe import Probe
from torch_ampdev.numerics.files import write_whole
from torch_ampdev.numerics.whole_program import process_name

_FOLDER_VARIABLE = "_AMPDEV_FIT_FOLDER"
_STEPS_VARIABLE = "_AMPDEV_FIT_STEPS"
_PATIENCE_SECONDS = 20
# An optimizer that lags this far behind another has been put aside.
_LONGEST_LEAD = 10


def request(folder: Path, steps: int) -> None:
    """Ask it of this process's children. Each leaves its measurements in the folder."""
    os.environ.update({_FOLDER_VARIABLE: str(folder), _STEPS_VARIABLE: str(steps)})


def collect(folder: Path) -> list[Measurement]:
    found: list[Measurement] = []
    for file in folder.glob("*.json"):
        found += json.loads(file.read_text())
    return sorted(found, key=lambda m: (len(m["process"]), m["process"], m["device"]))


def start_if_requested() -> None:
    if not IS_THE_COMMAND and (folder := os.environ.get(_FOLDER_VARIABLE)):
        _Process(Path(folder), int(os.environ[_STEPS_VARIABLE]))


class _Process:
    def __init__(self, folder: Path, last_step: int) -> None:
        self._folder, self._last_step = folder, last_step
        self._probe = Probe()
        self._steps = weakref.WeakKeyDictionary[torch.optim.Optimizer, int]()
        self._name: str | None = None
        self._owner: int | None = None  # A fork holds a copy of what its parent measured.
        self._was_stopped = False
        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(self._after_step)
        atexit.register(self._finish)
        os.register_at_fork(before=self._claim)
        # multiprocessing's forks leave without running what atexit has.
        multiprocessing.util.register_after_fork(
            self, lambda _: multiprocessing.util.Finalize(None, self._finish, exitpriority=0)
        )

    def _claim(self) -> None:
        if self._owner is None and self._probe.has_allocated:
            self._owner = os.getpid()

    @never_compile
    def _before_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if self._was_stopped:  # The program has caught SystemExit.
            _leave_at_once()
        self._steps.setdefault(optimizer, 0)
        self._probe.note_optimizer(optimizer)

    @never_compile
    def _after_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        self._steps[optimizer] += 1
        counts = list(self._steps.values())
        steps = max(min(counts), max(counts) // _LONGEST_LEAD)
        if steps <= self._probe.steps:
            return
        self._probe.steps = steps
        self._was_stopped = steps >= self._last_step
        self._save()  # The program may leave by os._exit, or be killed.
        if self._was_stopped:
            self._wait_for_other_ranks()
            watchdog = threading.Timer(_PATIENCE_SECONDS, _leave_at_once)
            watchdog.daemon = True
            watchdog.start()
            raise SystemExit(0)

    def _wait_for_other_ranks(self) -> None:
        """They may still be reading what this one sent."""
        (self._folder / f"{os.getpid()}.stopped").touch()
        ranks = torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while len(list(self._folder.glob("*.stopped"))) < ranks and time.monotonic() < deadline:
            time.sleep(0.02)

    def _finish(self) -> None:
        if not self._was_stopped:
            self._save()

    def _save(self) -> None:
        self._claim()
        if self._owner != os.getpid() or not self._folder.is_dir():
            return
        self._name = self._name or process_name()  # The group may be gone at the exit.
        bounds = [f"{b.op} at {b.place}: as a bound, {b.taken}" for b in shapes_only.bounds()]
        found = self._probe.measurements(self._name, bounds, self._was_stopped)
        write_whole(self._folder / f"{self._owner}.json", json.dumps(found))


def _leave_at_once() -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)

"""The lines at which a GPU's host would wait for it."""

import dataclasses
import threading

from torch_ampdev.numerics.call_stack import Callers


@dataclasses.dataclass
class SyncLine:
    file: str | None
    line: int | None
    user_file: str | None  # Where the program called the library, if `file` is a library's.
    user_line: int | None
    ops: list[str]
    count: int
    steps: int  # In how many it waited.
    per_step: float  # In each of those, on average.

    @property
    def place(self) -> str:
        place = "an unknown line" if self.file is None else f"{self.file}:{self.line}"
        is_in_library = self.user_file not in (None, self.file)
        return f"{place}, from {self.user_file}:{self.user_line}" if is_in_library else place


class SyncCounter:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._lines: dict[tuple[object, ...], SyncLine] = {}
        self._last_steps: dict[tuple[object, ...], int] = {}

    def add(self, callers: Callers, op: str, count: int, step: int) -> None:
        place = callers.file, callers.line, callers.user_file, callers.user_line
        with self._lock:
            line = self._lines.setdefault(place, SyncLine(*place, [], 0, 0, 0.0))
            op = "item" if op == "_local_scalar_dense" else op
            if op not in line.ops:
                line.ops.append(op)
            line.count += count
            line.steps += self._last_steps.get(place) != step
            line.per_step = line.count / line.steps
            self._last_steps[place] = step

    def lines(self) -> list[SyncLine]:
        """Those that recur come first, since the others are mostly the program's start."""
        with self._lock:
            copies = [dataclasses.replace(line) for line in self._lines.values()]
        return sorted(copies, key=lambda line: (line.steps == 1, -line.count))

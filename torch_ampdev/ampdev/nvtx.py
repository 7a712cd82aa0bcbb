"""NVTX with no profiler attached: ranges only count their depth."""

import contextlib
import itertools
import threading
from collections.abc import Iterator


class _Ranges(threading.local):
    depth = 0


_ranges = _Ranges()
_ids = itertools.count(1)


def range_push(msg: str) -> int:
    _ranges.depth += 1
    return _ranges.depth - 1


def range_pop() -> int:
    if _ranges.depth == 0:
        return -1
    _ranges.depth -= 1
    return _ranges.depth


def range_start(msg: str) -> int:
    return next(_ids)


def range_end(range_id: int) -> None:
    """Only a profiler would hear of it."""


def mark(msg: str) -> None:
    """Only a profiler would hear of it."""


@contextlib.contextmanager
def range(msg: str, *args: object, **kwargs: object) -> Iterator[None]:
    range_push(msg.format(*args, **kwargs))
    try:
        yield
    finally:
        range_pop()

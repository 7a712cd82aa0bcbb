"""What the mode tells the user: that it is on, the bounds it takes and the saves it skips."""

import collections
import os
import sys
from typing import NamedTuple

from torch_ampdev._hazards import _users_line

# Children inherit it, and stay quiet.
_ANNOUNCED = "_AMPDEV_SHAPES_ANNOUNCED"


class Bound(NamedTuple):
    """A size that depended on unknown values, and what was taken for it."""

    op: str
    place: str  # As "file:line".
    taken: str
    times: int


_bounds: collections.Counter[tuple[str, str, str]] = collections.Counter()
_skipped: list[str] = []


def bounds() -> list[Bound]:
    """The bounds that this process has taken, in the order of their first use."""
    return [Bound(*key, times) for key, times in _bounds.items()]


def skipped_saves() -> list[str]:
    """What this process was asked to write, replace or delete, and did not."""
    return list(_skipped)


def announce() -> None:
    if not os.environ.get(_ANNOUNCED):
        os.environ[_ANNOUNCED] = "1"
        _say(
            "AMPDEV_SHAPES_ONLY is on. Large tensors are allocated but never computed, so the "
            "values mean nothing, the loss included, and weights are not saved"
        )


def note_bound(op: str, taken: str) -> None:
    key = (op, _users_line(), taken)
    _bounds[key] += 1
    if _bounds[key] == 1:
        _say(f"{key[1]}: a size in {op} depends on unknown values. As a bound, {taken}")


def note_skipped(action: str) -> None:
    if action not in _skipped:
        _skipped.append(action)
        _say(f"skipped {action}, because the values mean nothing with AMPDEV_SHAPES_ONLY")


def _say(text: str) -> None:
    print(f"torch_ampdev: {text}", file=sys.stderr)

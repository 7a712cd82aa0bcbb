"""Follows a scaler's steps, and tells its routine overflows from a collapse."""

import dataclasses
import math

import torch

from torch_ampdev.numerics.findings import Overflow

_MOST_POINTS = 1024
# A scale of 1 or less magnifies nothing, so it cannot be what overflows.
_SKIPS_FOR_COLLAPSE = 4
_SKIPS_AT_ONE_SCALE_FOR_COLLAPSE = 8


@dataclasses.dataclass
class ScalePoint:
    """The scale from this step until the next point, and how many of those steps were skipped."""

    step: int
    scale: float
    skipped: int


def _fault(cause: Overflow) -> object:
    return cause.op, cause.module, cause.phase, cause.file, cause.line


def _is_curable(cause: Overflow) -> bool:
    """Whether a lower scale could be the whole cure."""
    return cause.phase == "backward" and cause.dtype == torch.float16 and not cause.has_pole


class LossScale:
    def __init__(self) -> None:
        self.current: float | None = None  # Between a step's scale() and its update().
        self.history: list[ScalePoint] = []
        self.cause: Overflow | None = None  # This step's first inf or NaN.
        self.last_cause: Overflow | None = None  # That of the last skipped step.
        self.skipped_steps = 0
        self.skipped_in_a_row = 0
        self.routine_overflows = 0
        self.lowest_overflowing = math.inf
        self.has_collapsed = False
        self._skipped_at_this_scale = 0
        self._skipped_since_growth = 0
        self._stride = 1
        self._suspects: dict[object, Overflow] = {}  # This step's, by fault.
        self._first_causes: dict[object, Overflow] = {}  # Each fault at its earliest skip.

    def suspect(self, found: Overflow) -> None:
        """Note what may spoil this step, even if a routine overflow has done so already."""
        self._suspects.setdefault(_fault(found), found)

    @property
    def first_of_last_cause(self) -> Overflow | None:
        """The fault that skipped the last step, as it was when it first skipped one."""
        return self.last_cause and self._first_causes.get(_fault(self.last_cause), self.last_cause)

    def end_step(self, step: int, scale: float, is_skipped: bool) -> None:
        previous = self.history[-1].scale if self.history else scale
        if scale != previous or not is_skipped:
            self._skipped_at_this_scale = 0
        if scale > previous:
            self._skipped_since_growth = 0
        if is_skipped:
            self._skip(scale)
        else:
            if not self.has_collapsed:
                self.routine_overflows += self.skipped_in_a_row
            self.skipped_in_a_row = 0
            # A lower scale has cured the others. These may return with the next such batch.
            self._first_causes = {
                fault: cause
                for fault, cause in self._first_causes.items()
                if not _is_curable(cause)
            }
        self._append_to_history(ScalePoint(step, scale, int(is_skipped)))
        self.current = self.cause = None
        self._suspects.clear()

    def _skip(self, scale: float) -> None:
        self.skipped_steps += 1
        self.skipped_in_a_row += 1
        self._skipped_at_this_scale += 1
        self._skipped_since_growth += 1
        self.last_cause = self.cause
        self._first_causes = self._suspects | self._first_causes
        if self.cause is not None and self.cause.phase == "backward":
            self.lowest_overflowing = min(self.lowest_overflowing, scale)
        has_fallen = scale <= 1 and self._skipped_since_growth >= _SKIPS_FOR_COLLAPSE
        is_stuck = self._skipped_at_this_scale >= _SKIPS_AT_ONE_SCALE_FOR_COLLAPSE
        self.has_collapsed |= has_fallen or is_stuck

    def _append_to_history(self, point: ScalePoint) -> None:
        last = self.history[-1] if self.history else None
        if last and last.scale == point.scale and not last.skipped and not point.skipped:
            return
        self.history.append(point)
        # A long run keeps its last point, and one for each stretch of steps before it.
        while len(self.history) > _MOST_POINTS:
            self._stride *= 2
            stretches: dict[int, ScalePoint] = {}
            for old in self.history[:-1]:
                merged = stretches.setdefault(
                    old.step // self._stride, ScalePoint(old.step, old.scale, 0)
                )
                merged.skipped += old.skipped
            self.history = [*stretches.values(), point]

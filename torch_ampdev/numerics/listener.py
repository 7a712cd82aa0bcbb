"""The Python end of a recording: says where ops belong, and judges those that gave inf or NaN."""

import dataclasses
import sys
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

from torch_ampdev._compat.dynamo import never_compile
from torch_ampdev._native import _C
from torch_ampdev.ampdev.amp.grad_scaler import has_overflowed
from torch_ampdev.numerics.call_stack import Callers, caller_of_backward, read_callers
from torch_ampdev.numerics.deepspeed_step import DeepSpeedStep
from torch_ampdev.numerics.findings import NonFiniteError, Operand, Overflow, Phase
from torch_ampdev.numerics.loss_scale import LossScale
from torch_ampdev.numerics.module_names import ModuleNames
from torch_ampdev.numerics.numbering import Numbering
from torch_ampdev.numerics.syncs import SyncCounter
from torch_ampdev.numerics.traced_graphs import TracedGraphs

_NONE = -1


class _Site(NamedTuple):
    phase: Phase = "forward"
    module: str | None = None
    file: str | None = None
    line: int | None = None
    user_file: str | None = None
    user_line: int | None = None

    @classmethod
    def of(cls, phase: Phase, callers: Callers) -> "_Site":
        lines = callers.file, callers.line, callers.user_file, callers.user_line
        return cls(phase, callers.module, *lines)


class Listener:
    """Records from its construction. The observer calls `locate` and `report`, inside ops."""

    def __init__(
        self, model: nn.Module | None, raises: bool, on_first_overflow: Callable[[], object]
    ) -> None:
        self.first_overflow: Overflow | None = None
        self.first_nan: Overflow | None = None
        self.ignored_log: Overflow | None = None
        self.loss_scale = LossScale()
        self.syncs = SyncCounter()
        self.rows = Numbering[str | None]()
        self._raises = raises
        self._on_first_overflow = on_first_overflow
        self._names = ModuleNames(model)
        self.module_classes = self._names.classes
        self._graphs = TracedGraphs()
        self._sites = Numbering[_Site]()
        self._step = 0
        self._has_stepped = False
        self._forward_nan: Overflow | None = None
        self._logs_of_zero: dict[int, Overflow] = {}  # This step's, by site.
        self._is_cause_an_overflow = False
        self._engine_step: DeepSpeedStep | None = None
        self.recording = _C.Recording(self)

    @property
    def steps(self) -> int:
        return self._step + self._has_stepped

    def catch_up(self) -> None:
        """End a step of DeepSpeed's that no op has followed yet."""
        if (step := self._engine_step) is None or not step.has_ended:
            return
        if step.scale is None:
            self._next_step()
        else:
            self._end_scaled_step(step.is_skipped)

    def stop(self) -> None:
        self.recording.stop()
        self._raises = False
        self.catch_up()
        # Where its scale can fall no further, DeepSpeed raises instead of ending the step.
        if (step := self._engine_step) is not None and self.loss_scale.cause and step.is_skipped:
            self._end_scaled_step(is_skipped=True)
        self._engine_step = None

    @never_compile
    def locate(self, in_backward: bool) -> tuple[int, int]:
        """The site of the op that is about to run, and the row for its statistics."""
        callers = read_callers(sys._getframe().f_back, self._names, self._graphs)
        if in_backward and callers.module is None and not callers.is_recomputing:
            return _NONE, _NONE
        phase = self._follow_training(callers)
        site = self._sites.number(_Site.of(phase, callers))
        return site, self.rows.number(callers.module) if phase == "forward" else _NONE

    @never_compile
    def note_sync(self, op: str, count: int) -> None:
        callers = read_callers(sys._getframe().f_back, self._names, self._graphs)
        if callers.file is None:
            callers = read_callers(caller_of_backward(), self._names, self._graphs)
        self.syncs.add(callers, op, count, self.steps)

    @never_compile
    def report(self, event: _C.NonFiniteEvent) -> None:
        if self.first_overflow is not None and self.loss_scale.cause is not None:
            return
        found = self._describe(event)
        if event.is_overflow and found.is_mask():
            return
        scaling = self.loss_scale
        # A saturating card would clamp the -inf, and set its flag.
        if event.is_overflow and found.is_exact_log_of_zero() and not _C.current_model().saturates:
            self._logs_of_zero.setdefault(event.site, found)
            self.ignored_log = self.ignored_log or found
        elif event.is_backward and event.site in self._logs_of_zero:
            self._record_overflow(self._logs_of_zero.pop(event.site))  # It spoilt the gradients.
        elif self._is_left_to_scaler(found, event.is_overflow):
            if scaling.cause is None:
                found = self._with_owner(found, event)
                scaling.cause = found if event.is_overflow else self._forward_nan or found
                self._is_cause_an_overflow = event.is_overflow
            scaling.suspect(found)
        elif event.is_overflow:
            if self.first_overflow is None or self._raises:
                self._record_overflow(self._with_owner(found, event))
        elif found.phase == "forward":
            # Code may well replace it, as attention does for a row that is fully masked.
            self._forward_nan = self._forward_nan or found
            scaling.suspect(found)
        else:
            self._record_nan(self._forward_nan or self._with_owner(found, event))

    def _is_left_to_scaler(self, found: Overflow, is_overflow: bool) -> bool:
        if self.loss_scale.current is None:
            return False
        if found.phase == "backward":
            return True
        # Whatever reads bad gradients may overflow too, and a NaN in them may be another rank's.
        reads_gradients = found.phase == "optimizer" or found.module is None
        return reads_gradients and (self.loss_scale.cause is not None or not is_overflow)

    def _record_overflow(self, overflow: Overflow) -> None:
        if self.first_overflow is None:
            self.first_overflow = overflow
            self._on_first_overflow()
        if self._raises:
            raise NonFiniteError(overflow)

    def _record_nan(self, nan: Overflow) -> None:
        if self.first_overflow is None and self.first_nan is None:
            self.first_nan = nan

    def _follow_training(self, callers: Callers) -> Phase:
        self.catch_up()
        scaler, is_scaled = callers.scaler, self.loss_scale.current is not None
        if callers.scaler_method == "scale" and scaler is not None:
            # The first call makes the scale, with an op of its own.
            if not is_scaled and scaler._scale is not None:
                self._start_scaled_step(scaler._scale.item())
            return "backward"
        if callers.engine_method in ("scale", "backward"):
            if self._engine_step is None:
                self._engine_step = DeepSpeedStep(callers.engine)
                if self._engine_step.scale is not None:
                    self._start_scaled_step(self._engine_step.scale)
            return "backward"
        if callers.scaler_method == "update" and scaler is not None and is_scaled:
            self._end_scaled_step(has_overflowed(scaler))
        if callers.optimizer is not None:
            self._has_stepped |= not is_scaled
            return "optimizer"
        if scaler is not None or callers.engine is not None or callers.is_clipping:
            return "optimizer"
        if self._has_stepped:
            self._next_step()
        return "forward"

    def _start_scaled_step(self, scale: float) -> None:
        self.loss_scale.current = scale
        self.recording.set_loss_scale(scale or 1)

    def _end_scaled_step(self, is_skipped: bool) -> None:
        scaling = self.loss_scale
        scaling.end_step(self._step, scaling.current or 0.0, is_skipped)
        self.recording.set_loss_scale(1)
        self._next_step()
        if is_skipped and scaling.has_collapsed and (cause := scaling.first_of_last_cause):
            if self._is_cause_an_overflow:
                self._record_overflow(cause)
            else:
                self._record_nan(cause)

    def _next_step(self) -> None:
        self._step += 1
        self._has_stepped = False
        self._engine_step = self._forward_nan = None
        self._logs_of_zero.clear()
        self.recording.expect_new_nan()

    def _describe(self, event: _C.NonFiniteEvent) -> Overflow:
        site = _Site() if event.site == _NONE else self._sites.keys[event.site]
        module = site.module
        if hasattr(node := torch._C._current_autograd_node(), "variable") and event.site == _NONE:
            module = self._names.owner(node.variable)  # Its gradient was being accumulated.
            site = _Site.of(
                "backward", read_callers(caller_of_backward(), self._names, self._graphs)
            )
        return Overflow(
            op=event.op,
            module=module,
            phase="backward" if event.is_backward else site.phase,
            step=self._step,
            dtype=getattr(torch, event.result.dtype),
            inputs=tuple(map(Operand.of, event.inputs)),
            result=Operand.of(event.result),
            file=site.file,
            line=site.line,
            loss_scale=self.loss_scale.current,
            module_class=self.module_classes.get(module),
            user_file=site.user_file,
            user_line=site.user_line,
        )

    def _with_owner(self, found: Overflow, event: _C.NonFiniteEvent) -> Overflow:
        """Finds an optimizer's parameter among all of them, so it is only for what is kept."""
        if found.phase != "optimizer":
            return found
        addresses = {operand.address for operand in event.inputs} - {0}
        optimizer = read_callers(sys._getframe(), self._names, self._graphs).optimizer
        owner = self._names.owner_of_any(addresses, optimizer)
        return dataclasses.replace(found, module=owner, module_class=self.module_classes.get(owner))

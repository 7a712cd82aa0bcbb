"""Everything that a watch has seen so far, as text and as JSON."""

import dataclasses
import json
import math
from typing import Any

import torch

from torch_ampdev.numerics.advice import NOTABLE_ZEROS, Advice, advise
from torch_ampdev.numerics.findings import Overflow, dtype_name, module_label
from torch_ampdev.numerics.listener import Listener
from torch_ampdev.numerics.loss_scale import ScalePoint
from torch_ampdev.numerics.statistics import ModuleStatistics, by_module
from torch_ampdev.numerics.syncs import SyncLine

FORMAT_VERSION = 1
_MOST_SYNC_LINES = 10  # In the text.


@dataclasses.dataclass(frozen=True)
class Report:
    first_overflow: Overflow | None
    first_nan: Overflow | None
    ignored_log: Overflow | None
    ops: int
    steps: int
    skipped_steps: int
    routine_overflows: int
    # The steps that the scaler has skipped since its last sound one.
    skipped_in_a_row: int
    last_skip_cause: Overflow | None
    scale_collapsed: bool
    loss_scale: list[ScalePoint]
    advice: Advice
    modules: dict[str | None, ModuleStatistics]
    module_classes: dict[str | None, str]  # Of containers too.
    syncs: list[SyncLine]

    @classmethod
    def of(cls, listener: Listener) -> "Report":
        statistics = listener.recording.statistics()
        modules = by_module(statistics, listener.rows.keys)
        overflow, nan, scaling = listener.first_overflow, listener.first_nan, listener.loss_scale
        classes = dict(listener.module_classes)
        return cls(
            first_overflow=overflow,
            first_nan=nan,
            ignored_log=listener.ignored_log,
            ops=listener.recording.op_count(),
            steps=listener.steps,
            skipped_steps=scaling.skipped_steps,
            routine_overflows=scaling.routine_overflows,
            skipped_in_a_row=scaling.skipped_in_a_row,
            last_skip_cause=scaling.last_cause,
            scale_collapsed=scaling.has_collapsed,
            loss_scale=list(scaling.history),
            advice=advise(overflow, nan, scaling, modules, classes, statistics),
            modules=modules,
            module_classes=classes,
            syncs=listener.syncs.lines(),
        )

    def label(self, module: str | None) -> str:
        return module_label(module, self.module_classes.get(module))

    def finding(self) -> tuple[str, list[str]]:
        """A headline and its details."""
        if self.first_nan is not None:
            return f"First NaN: {self.first_nan.headline}.", self.first_nan.details
        if self.first_overflow is not None:
            return f"First overflow: {self.first_overflow.headline}.", self.first_overflow.details
        if self.scale_collapsed:
            return "The loss scale collapsed, for a cause outside this process's ops.", []
        if not self.ops:
            return "Nothing was watched: no op ran on the device in this process.", []
        if self.skipped_in_a_row:
            cause = self.last_skip_cause
            headline = f"The scaler has yet to recover from {count(self.skipped_in_a_row, 'skip')}."
            return headline, [cause.headline, *cause.details] if cause else []
        return "No overflow.", []

    def observations(self) -> list[str]:
        lines = [f"Watched {count(self.ops, 'op')} over {count(self.steps, 'optimizer step')}."]
        if self.loss_scale:
            first, last = (_format_scale(self.loss_scale[end].scale) for end in (0, -1))
            verb = "collapsed" if self.scale_collapsed else "went"
            change = f"stayed at {last}" if first == last else f"{verb} from {first} to {last}"
            lines.append(
                f"The loss scale {change}, with {count(self.skipped_steps, 'step')} skipped "
                f"({self.routine_overflows} routine)."
            )
        if self.skipped_in_a_row > 1:
            lines.append(
                f"Every step from step {self.steps - self.skipped_in_a_row} on was skipped."
            )
        if (log := self.ignored_log) is not None and self.first_overflow is None:
            lines.append(f"Taken as deliberate: the log of zero at {log.file}:{log.line}.")
        for kind in ("activations", "gradients"):
            sizes = {name: getattr(module, kind) for name, module in self.modules.items()}
            worst = max(sizes, key=lambda name: sizes[name].underflow_share, default=None)
            if sizes and sizes[worst].underflow_share > NOTABLE_ZEROS:
                lines.append(
                    f"Most underflow of {kind}: {self.label(worst)}, where "
                    f"{sizes[worst].zero_share:.0%} became zero and "
                    f"{sizes[worst].subnormal_share:.0%} subnormal."
                )
        return lines

    def waits(self) -> list[str]:
        return [
            f"{sync.place} ({', '.join(sync.ops)}): "
            + (
                f"{round(sync.per_step, 1):,g} a step, in {count(sync.steps, 'step')}"
                if sync.steps > 1
                else f"{sync.count:,} in all"
            )
            for sync in self.syncs
        ]

    def __str__(self) -> str:
        headline, details = self.finding()
        lines = [headline, *(f"  {line}" for line in details), *self.observations()]
        if waits := self.waits():
            lines += [
                "The host waits for the GPU at:",
                *(f"  {w}" for w in waits[:_MOST_SYNC_LINES]),
            ]
            if (left_out := len(waits) - _MOST_SYNC_LINES) > 0:
                lines.append(f"  and {count(left_out, 'more line')}, which the report's file has")
        if self.advice.sentences:
            lines += ["Advice:", *(f"  {sentence}" for sentence in self.advice.sentences)]
        return "\n".join(map(printable, lines))

    def to_json(self) -> str:
        data = dataclasses.asdict(self)
        classes = data.pop("module_classes")
        data["modules"] = [
            {"name": name, "class": classes.get(name), **module}
            for name, module in data["modules"].items()
        ]
        data = {"format": FORMAT_VERSION, "finding": self.finding()[0], **data}
        return json.dumps(_to_json_value(data), indent=1, allow_nan=False) + "\n"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _format_scale(scale: float) -> str:
    fraction, exponent = math.frexp(scale)
    return f"2^{exponent - 1}" if fraction == 0.5 else f"{scale:g}"


def printable(text: str) -> str:
    """A terminal would obey the control characters in a name."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _to_json_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_json_value, value))
    if isinstance(value, float) and value - value != 0:
        return None  # JSON has no inf or NaN.
    return dtype_name(value) if isinstance(value, torch.dtype) else value

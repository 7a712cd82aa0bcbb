"""A step of DeepSpeed's engine, which keeps its loss scale on the host and ends with no op."""

from typing import Any


class DeepSpeedStep:
    """From the first backward pass to the end of the `step()` that applies or skips it."""

    def __init__(self, engine: Any) -> None:
        self._engine = engine
        self._number = engine.global_steps
        # None in other precisions, and under torch's own scaler.
        self.scale: float | None = None
        if engine.fp16_enabled() and (scale := getattr(engine.optimizer, "loss_scale", None)):
            # Without ZeRO, DeepSpeed's own engine keeps a scale, and never applies it to the loss.
            is_applied = not type(engine.optimizer).__module__.startswith("deepspeed.runtime.fp16.")
            self.scale = float(scale) if is_applied else 1.0

    @property
    def has_ended(self) -> bool:
        return self._engine.global_steps != self._number

    @property
    def is_skipped(self) -> bool:
        return self.scale is not None and bool(self._engine.optimizer.overflow)

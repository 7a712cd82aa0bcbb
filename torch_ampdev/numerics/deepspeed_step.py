"""A step under DeepSpeed's loss scaler, which works on the host and runs no op at its end."""

from typing import Any


class DeepSpeedStep:
    """From an fp16 engine's first backward pass to the end of the `step()` that applies it."""

    def __init__(self, engine: Any) -> None:
        self.scale = float(engine.optimizer.cur_scale)
        self._engine = engine
        self._number = engine.global_steps

    @classmethod
    def of(cls, engine: Any) -> "DeepSpeedStep | None":
        """None if the engine has no loss scale of its own."""
        has_scale = engine.fp16_enabled() and getattr(engine.optimizer, "cur_scale", None)
        return cls(engine) if has_scale else None

    @property
    def has_ended(self) -> bool:
        return self._engine.global_steps != self._number

    @property
    def is_skipped(self) -> bool:
        return bool(self._engine.optimizer.overflow)

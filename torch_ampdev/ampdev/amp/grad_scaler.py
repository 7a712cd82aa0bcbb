"""The device's loss scaler."""

from typing import Any

import torch
from torch.amp.grad_scaler import OptState
from torch.optim import Optimizer

from torch_ampdev._native import _C, device_type


def has_overflowed(scaler: torch.amp.GradScaler) -> bool:
    """Whether a check of this iteration has found an overflow, for any optimizer."""
    states = scaler._per_optimizer_states.values()
    findings = [found for state in states for found in state["found_inf_per_device"].values()]
    if not findings:
        return False
    # They are added on one device, so that the host waits once.
    first, *others = findings
    return bool(sum((found.to(first.device, non_blocking=True) for found in others), first))


class GradScaler(torch.amp.GradScaler):
    """`torch.amp.GradScaler` for the device, with two stricter rules.

    An overflow found for one optimizer also skips those stepped later in that iteration, and a
    gradient that turns non-finite between `unscale_` and `step` skips the step.

    With `dynamic=False`, `update()` keeps the scale as it is. An overflow still skips the step.
    """

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
        *,
        dynamic: bool = True,
    ) -> None:
        super().__init__(
            device_type, init_scale, growth_factor, backoff_factor, growth_interval, enabled
        )
        self._dynamic = dynamic
        self._in_iteration = False

    def scale(self, outputs: Any) -> Any:
        """Multiply a tensor, or nested iterables of tensors, by the scale.

        An iteration's first call clears every device's overflow flag, so that an earlier overflow,
        say in validation, costs no step.
        """
        if self._enabled and not self._in_iteration:
            _C.clear_overflow_flags()
            self._in_iteration = True
        return super().scale(outputs)

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> float | None:
        """Unscale and call `optimizer.step`, unless this iteration has had an overflow."""
        if not self._enabled or "closure" in kwargs:
            return super().step(optimizer, *args, **kwargs)
        self._check_scale_growth_tracker("step")
        state = self._per_optimizer_states[id(optimizer)]
        if state["stage"] is OptState.STEPPED:
            return super().step(optimizer, *args, **kwargs)  # It raises.

        unscales_for_itself = getattr(optimizer, "_step_supports_amp_scaling", False)
        if state["stage"] is OptState.READY and not unscales_for_itself:
            self.unscale_(optimizer)
        else:
            self._check_inf_per_device(optimizer)

        state["is_checked"] = True  # torch's step would read the gradients once more.
        try:
            if unscales_for_itself and _C.is_current_stream_capturing():
                # A graph cannot ask the host, so the kernel skips, on findings that add up to 1.
                self._merge_findings_into(list(state["found_inf_per_device"].values()))
                return super().step(optimizer, *args, **kwargs)
            if not (state["found_inf_per_device"] and has_overflowed(self)):
                return super().step(optimizer, *args, **kwargs)
            # Even a fused optimizer is not called: its kernel skips only if the devices' findings
            # add up to exactly 1, and it makes its state before it skips.
            for found_inf in state["found_inf_per_device"].values():
                found_inf.fill_(1)
            state["stage"] = OptState.STEPPED
            return None
        finally:
            del state["is_checked"]
            if unscales_for_itself:
                # A step that raises leaves these behind, and the next one would unscale twice.
                vars(optimizer).pop("grad_scale", None)
                vars(optimizer).pop("found_inf", None)

    def _merge_findings_into(self, own: list[torch.Tensor]) -> None:
        if not own:
            return
        for state in self._per_optimizer_states.values():
            for found in state["found_inf_per_device"].values():
                own[0].copy_(torch.maximum(own[0], found.to(own[0].device)))
        for other in own[1:]:
            other.zero_()

    def update(self, new_scale: float | torch.Tensor | None = None) -> None:
        """End the iteration, and set the next one's scale."""
        if new_scale is None and self._enabled and not self._dynamic:
            new_scale = self._scale
        super().update(new_scale)
        self._in_iteration = False

    def state_dict(self) -> dict[str, Any]:
        """torch's state. A static scaler adds `"dynamic": False`, as torch_npu's does."""
        state = super().state_dict()
        return state | {"dynamic": False} if state and not self._dynamic else state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if self._enabled:
            self._dynamic = bool(state_dict.get("dynamic", self._dynamic))

    def _maybe_opt_step(
        self, optimizer: Optimizer, optimizer_state: dict[str, Any], *args: Any, **kwargs: Any
    ) -> float | None:
        return optimizer.step(*args, **kwargs)  # `step` has already read the findings.

    def _unscale_grads_(
        self, optimizer: Optimizer, *args: Any, **kwargs: Any
    ) -> dict[torch.device, torch.Tensor]:
        # A check adds to the earlier ones. Clipping may have hidden the inf that they saw, and
        # they have cleared the overflow flag.
        found = super()._unscale_grads_(optimizer, *args, **kwargs)
        if state := self._per_optimizer_states.get(id(optimizer)):
            for device, earlier in state["found_inf_per_device"].items():
                found[device] = torch.maximum(earlier, found.get(device, earlier))
        return found

    def _check_inf_per_device(
        self, optimizer: Optimizer, *args: Any, **kwargs: Any
    ) -> dict[str, Any]:
        if self._per_optimizer_states[id(optimizer)].get("is_checked"):
            return self._found_inf_per_device(optimizer)
        return super()._check_inf_per_device(optimizer, *args, **kwargs)

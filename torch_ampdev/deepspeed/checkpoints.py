"""How the FP8 engine's files differ from the stock engine's, and where they must not."""

import copy
import inspect
from typing import Any
from unittest import mock

import torch
from deepspeed.checkpoint.constants import FROZEN_PARAM_FRAGMENTS
from deepspeed.runtime.engine import DeepSpeedEngine

from torch_ampdev.fp8 import ScalingTensor
from torch_ampdev.fp8.linear import STATE_KEY

_COUNTERS = ("global_steps", "global_samples", "skipped_steps")


class FP8Checkpoints(DeepSpeedEngine):
    def save_16bit_model(self, *args: Any, **kwargs: Any) -> bool:
        """Write the file that the model would have had without FP8."""
        with mock.patch.object(self, "module_state_dict", self._plain_state_dict):
            return super().save_16bit_model(*args, **kwargs)

    def _plain_state_dict(self, **options: Any) -> dict[str, Any]:
        state = super().module_state_dict(keep_vars=True, **options)
        plain: dict[int, torch.Tensor] = {}  # By id, so that tied weights stay tied.
        for name, value in list(state.items()):
            if name.rpartition(".")[2] == STATE_KEY:
                del state[name]
            elif isinstance(value, ScalingTensor):
                weight = value.detach().to(value.nominal_dtype)
                state[name] = plain.setdefault(id(value), weight)
            elif isinstance(value, torch.Tensor):
                state[name] = value.detach()
        return state

    def _get_param_fragment_func(self, param: torch.Tensor) -> torch.Tensor:
        """A frozen parameter, flat, as zero_to_fp32 reads it beside our shards."""
        values = param.float() if isinstance(param, ScalingTensor) else param
        return values.detach().cpu().flatten()

    def load_module_state_dict(self, checkpoint: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        # The module's own state has the frozen parameters too, in their shapes.
        super().load_module_state_dict(checkpoint | {FROZEN_PARAM_FRAGMENTS: None}, *args, **kwargs)

    def load_checkpoint(self, *args: Any, **kwargs: Any) -> Any:
        """After an error, the engine is as it was."""
        given = inspect.signature(super().load_checkpoint).bind(*args, **kwargs).arguments
        # DeepSpeed loads all of these before it shows the optimizer its state.
        counters = {name: getattr(self, name) for name in _COUNTERS}
        schedule = self.lr_scheduler and copy.deepcopy(self.lr_scheduler.state_dict())
        weights = self.module.state_dict()
        weights.update(
            {k: v.to("cpu", copy=True) for k, v in weights.items() if torch.is_tensor(v)}
        )
        try:
            path, client_state = super().load_checkpoint(**given)
        except Exception:
            self.module.load_state_dict(weights)
            for name, count in counters.items():
                setattr(self, name, count)
            if schedule:
                self.lr_scheduler.load_state_dict(schedule)
            raise
        if path and not self.zero_optimization() and not given.get("load_optimizer_states", True):
            # Otherwise the next step would copy the old masters over what was loaded.
            self.optimizer.refresh_fp32_params()
        return path, client_state

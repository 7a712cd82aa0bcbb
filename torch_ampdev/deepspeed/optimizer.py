"""What DeepSpeed's engine steps in FP8 training without ZeRO."""

import math
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from deepspeed.runtime.base_optimizer import DeepSpeedOptimizer
from deepspeed.runtime.fp16 import loss_scaler as scalers

from torch_ampdev.deepspeed.fragments import link_parameters
from torch_ampdev.fp8 import LBAdamW, ScalingTensor, exchange
from torch_ampdev.fp8.optimizers import MOMENTS, new_state
from torch_ampdev.fp8.payload import Payload, payload_of

FORMAT_VERSION = 1
NO_GRADIENT = "A gradient exists only after a backward pass and before the step."

_SCALER_STATE = ("cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis")
_DYNAMIC_SCALER = {
    "scale_window": 1000,
    "min_scale": 1,
    "delayed_shift": 1,
    "consecutive_hysteresis": False,
}


class _ScalerWithoutEngine(scalers.DynamicLossScaler):
    def __init__(self, verbose: bool, **settings: Any) -> None:
        super().__init__(**settings)
        self._verbose = verbose

    def update_scale(self, overflow: bool) -> None:
        # DeepSpeed logs on rank 0, and only an engine has started what it asks for the rank.
        with mock.patch.object(scalers.dist, "get_rank", lambda: 0 if self._verbose else -1):
            super().update_scale(overflow)


class FP8Optimizer(DeepSpeedOptimizer):
    """Averages, unscales and clips gradients for a low-bit optimizer, and skips a step on overflow.

    The low-bit optimizer is left holding each parameter's master. Here that is the parameter
    itself, or an fp32 copy of an ordinary 16-bit one.
    """

    def __init__(
        self,
        optimizer: LBAdamW,
        loss_scaler: Any = None,
        clip_grad: float = 0.0,
        group: exchange.Group = None,
        *,
        static_loss_scale: float = 1.0,
        dynamic_loss_scale: bool = False,
        initial_dynamic_scale: float = 2.0**32,
        dynamic_loss_args: dict[str, Any] | None = None,
        verbose: bool = True,
    ) -> None:
        """The keywords are MS-AMP's. They make the scaler if none is given."""
        self.optimizer, self.clip_grad, self.group = optimizer, clip_grad, group
        if loss_scaler is None and dynamic_loss_scale:
            dynamic = _DYNAMIC_SCALER | {"init_scale": initial_dynamic_scale}
            loss_scaler = _ScalerWithoutEngine(verbose, **dynamic | (dynamic_loss_args or {}))
        self.loss_scaler = loss_scaler or scalers.LossScaler(static_loss_scale)
        self.external_loss_scale: float | None = None
        self.ranks = dist.get_world_size(group) if dist.is_initialized() else 1
        self.gradient_average = True  # Otherwise the ranks' gradients are added up.
        self.overflow = False
        self._global_grad_norm = 0.0
        self.masters: dict[torch.Tensor, torch.Tensor] = {}
        self.model_groups = [
            [parameter for parameter in group["params"] if parameter.requires_grad]
            for group in optimizer.param_groups
        ]
        for settings, parameters in zip(optimizer.param_groups, self.model_groups, strict=True):
            for parameter in parameters:
                master = self.masters[parameter] = self._make_master(parameter)
                if state := optimizer.state.pop(parameter, None):
                    moments = {name: self._local_shard(state[name]) for name in MOMENTS}
                    optimizer.state[master] = new_state(settings, state["step"], moments)
            settings["params"] = [self.masters.get(p, p) for p in settings["params"]]
        link_parameters(self)

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return self.optimizer.param_groups

    @property
    def state(self) -> Any:
        return self.optimizer.state

    @property
    def cur_scale(self) -> float:
        return self.external_loss_scale or self.loss_scaler.cur_scale

    loss_scale = cur_scale

    @property
    def fp8_master_groups(self) -> list[list[torch.Tensor]]:
        """The masters of each group's scaled weights."""
        return [
            [self.masters[p] for p in parameters if isinstance(p, ScalingTensor)]
            for parameters in self.model_groups
        ]

    def override_loss_scale(self, loss_scale: float) -> None:
        self.external_loss_scale = loss_scale

    def backward(
        self, loss: torch.Tensor, create_graph: bool = False, retain_graph: bool = False
    ) -> None:
        """For use without an engine."""
        (loss.float() * self.cur_scale).backward(None, retain_graph or create_graph, create_graph)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter, master in self.masters.items():
            parameter.grad = master.grad = None

    @torch.no_grad()
    def reduce_gradients(self) -> None:
        parameters = [parameter for parameter in self.masters if parameter.requires_grad]
        if self.ranks == 1 or not parameters:
            return
        means = exchange.average([take_gradient(p) for p in parameters], self.group)
        for parameter, mean in zip(parameters, means, strict=True):
            parameter.grad = as_gradient_of(parameter, self._mean_or_sum(mean))

    def _mean_or_sum(self, mean: torch.Tensor) -> torch.Tensor:
        return mean if self.gradient_average else mean * self.ranks

    @torch.no_grad()
    def step(self) -> None:
        for parameter, master in self.masters.items():
            if parameter.grad is not None and master is not parameter:
                master.grad = self._local_shard(parameter.grad)
        gradients = [master.grad for master in self.masters.values() if master.grad is not None]
        self.overflow = bool(gradients) and self._unscale_and_clip(gradients)
        self.loss_scaler.update_scale(self.overflow)
        if not self.overflow:
            self.optimizer.step()
            self._copy_masters_to_model()
        self.zero_grad()

    def _unscale_and_clip(self, gradients: list[torch.Tensor]) -> bool:
        """Returns whether any rank overflowed."""
        found_inf = torch.zeros((), dtype=torch.float32, device=gradients[0].device)
        inv_scale = torch.full_like(found_inf, 1 / self.cur_scale)
        torch._amp_foreach_non_finite_check_and_unscale_(gradients, found_inf, inv_scale)
        squares = sum(payload_of(gradient).norm() ** 2 for gradient in gradients)
        totals = found_inf.new_tensor([found_inf.item(), squares], dtype=torch.float64)
        if self.ranks > 1:
            dist.all_reduce(totals, group=self.group)
        overflows, squares = totals.tolist()
        self._global_grad_norm = (squares / self._copies_of_a_gradient()) ** 0.5
        if not overflows and 0 < self.clip_grad < self._global_grad_norm:
            for gradient in gradients:
                gradient.mul_(self.clip_grad / (self._global_grad_norm + 1e-6))
        return overflows > 0

    def _copies_of_a_gradient(self) -> int:
        return self.ranks

    def _local_shard(self, tensor: torch.Tensor) -> torch.Tensor:
        """What a master holds of a tensor that is shaped like its parameter, in fp32."""
        return tensor.detach().float()

    def _whole(self, local: torch.Tensor, parameter: torch.Tensor) -> torch.Tensor:
        """The inverse of `_local_shard`, in a new tensor."""
        return local.detach().to(torch.float32, copy=True)

    def _make_master(self, parameter: torch.Tensor) -> torch.Tensor:
        is_precise = isinstance(parameter, ScalingTensor) or parameter.dtype == torch.float32
        return parameter if is_precise else self._local_shard(parameter)

    def _copy_masters_to_model(self) -> None:
        for parameter, master in self.masters.items():
            if master is not parameter:
                parameter.copy_(master)

    @torch.no_grad()
    def refresh_fp32_params(self) -> None:
        """Bring the masters up to date with the model."""
        for parameter, master in self.masters.items():
            if master is not parameter:
                master.copy_(self._local_shard(parameter))

    def get_full_hp_param(
        self, parameter: torch.Tensor, optim_state_key: str | None = None
    ) -> torch.Tensor:
        return self._whole(self._master_or_moment(parameter, optim_state_key), parameter)

    @torch.no_grad()
    def set_full_hp_param(
        self, parameter: torch.Tensor, value: torch.Tensor, optim_state_key: str | None = None
    ) -> None:
        shard = self._local_shard(value.reshape(parameter.shape))
        self._master_or_moment(parameter, optim_state_key).copy_(shard)

    def get_full_hp_grad(self, parameter: torch.Tensor) -> torch.Tensor | None:
        """Without ZeRO a gradient stays in the model, where DeepSpeed has looked already."""
        return None

    def set_full_hp_grad(self, parameter: torch.Tensor, value: torch.Tensor) -> None:
        raise ValueError(NO_GRADIENT)

    def _master_or_moment(self, parameter: torch.Tensor, key: str | None) -> torch.Tensor:
        master = self.masters[parameter]
        if key is None:
            return master
        if key not in MOMENTS:
            raise ValueError(f"The optimizer's state has no {key!r}. Choose one of: {MOMENTS}.")
        if not self.state.get(master):
            group = next(g for g in self.param_groups if any(p is master for p in g["params"]))
            zeros = torch.zeros(master.shape, device=master.device)
            self.state[master] = new_state(group, 0, dict.fromkeys(MOMENTS, zeros))
        return self.state[master][key]

    def state_dict(self) -> dict[str, Any]:
        scaler = vars(self.loss_scaler)
        return {
            "format_version": FORMAT_VERSION,
            "optimizer": self.optimizer.state_dict(),
            "loss_scaler": {name: scaler[name] for name in _SCALER_STATE if name in scaler},
            "masters": [master.detach().float() for master in self._separate_masters()],
        }

    @torch.no_grad()
    def load_state_dict(
        self, state_dict: dict[str, Any], load_optimizer_states: bool = True
    ) -> None:
        """After an error, the optimizer is as it was."""
        self._check_state(state_dict)
        if load_optimizer_states:
            self.optimizer.load_state_dict(state_dict["optimizer"])
            if self.loss_scaler.dynamic:
                vars(self.loss_scaler).update(state_dict["loss_scaler"])
        for master, saved in zip(self._separate_masters(), state_dict["masters"], strict=True):
            master.copy_(saved)

    def _check_state(self, state_dict: dict[str, Any] | None) -> None:
        if state_dict is None:
            raise ValueError(
                "The checkpoint's model file has no optimizer state, as when ZeRO saved it. "
                "Use the ZeRO stage that saved it, or pass load_module_only=True."
            )
        version = state_dict.get("format_version")
        if version != FORMAT_VERSION:
            raise ValueError(
                f"The optimizer's state has format version {version}, and this torch_ampdev reads "
                f"version {FORMAT_VERSION}. For a checkpoint of another optimizer, pass "
                "load_module_only=True. For a newer one, upgrade torch_ampdev."
            )
        if damaged := _damaged_part(state_dict):
            raise ValueError(
                f"The optimizer's saved {damaged!r} is missing or damaged. Load another "
                "checkpoint, or pass load_module_only=True."
            )
        if [m.shape for m in self._separate_masters()] != [m.shape for m in state_dict["masters"]]:
            raise ValueError(
                "The saved master weights do not fit this model, precision and ZeRO setting. "
                "Use the configuration that saved them, or pass load_module_only=True."
            )

    def _separate_masters(self) -> list[torch.Tensor]:
        return [master for parameter, master in self.masters.items() if master is not parameter]


def _damaged_part(state_dict: dict[str, Any]) -> str | None:
    masters, scaler = state_dict.get("masters"), state_dict.get("loss_scaler")
    is_sound = {
        "optimizer": isinstance(state_dict.get("optimizer"), dict),
        "masters": isinstance(masters, list) and all(map(torch.is_tensor, masters)),
        "loss_scaler": isinstance(scaler, dict)
        and scaler.keys() in ({"cur_scale"}, set(_SCALER_STATE))
        and all(isinstance(value, int | float) for value in scaler.values())
        and 0 < scaler["cur_scale"] < math.inf,
    }
    return next((name for name, verdict in is_sound.items() if not verdict), None)


def take_gradient(parameter: torch.Tensor) -> Payload:
    """Remove the gradient, and return it in a format that is the same on every rank."""
    gradient, parameter.grad = parameter.grad, None
    if gradient is None:
        gradient = torch.zeros_like(parameter)
    payload = payload_of(gradient.to_dense() if gradient.is_sparse else gradient)
    if isinstance(parameter, ScalingTensor) and payload.value.dtype != torch.float8_e4m3fn:
        return payload.encode(torch.float8_e4m3fn)[0]
    return payload


def as_gradient_of(parameter: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    if isinstance(parameter, ScalingTensor):
        return ScalingTensor(
            Payload(values).encode(torch.float8_e4m3fn)[0], parameter.nominal_dtype
        )
    return values.to(parameter.dtype)

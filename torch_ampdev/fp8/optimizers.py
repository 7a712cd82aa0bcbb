"""Adam with moments in few bits, updated by one native kernel."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import Optimizer, ParamsT

from torch_ampdev.fp8 import update
from torch_ampdev.fp8.collectives import TensorDist
from torch_ampdev.fp8.dtypes import ORDINARY_FLOATS
from torch_ampdev.fp8.mirror import number_in
from torch_ampdev.fp8.optimizer_state import MOMENT_QTYPES, apply_scales, damaged, flatten, restore
from torch_ampdev.fp8.optimizer_state import MOMENTS as MOMENTS
from torch_ampdev.fp8.optimizer_state import new_state as new_state
from torch_ampdev.fp8.tensor import ScalingTensor, nominal_dtype_of

FORMAT_VERSION = 1


class LBOptimizer(Optimizer):
    """MS-AMP's base class for optimizers of scaled parameters. A subclass defines `lb_step`."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = self.lb_step(closure)
        self._opt_called = True
        return loss

    # With `_opt_called`, this is what a scheduler that was made before `initialize` looks for.
    step._wrapped_by_lr_sched = True  # type: ignore[attr-defined]

    def lb_step(self, closure: Callable[[], Any] | None = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define lb_step.")

    def all_reduce_grads(self, model: torch.nn.Module) -> None:
        """Average the scaled weights' gradients over the ranks. DDP has done so already."""
        if not isinstance(model, DistributedDataParallel):
            scaled = [p for p in model.parameters() if isinstance(p, ScalingTensor)]
            TensorDist.all_reduce_avg([p.grad for p in scaled if p.grad is not None])


class LBAdamW(LBOptimizer):
    """AdamW for scaled and ordinary parameters. By default its moments take 3 bytes, not 8."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        exp_avg_dtype: torch.dtype = torch.uint8,
        exp_avg_sq_dtype: torch.dtype = torch.float16,
        decoupled_weight_decay: bool = True,
        tensor_scale: bool = True,
    ) -> None:
        defaults = {
            "lr": lr,
            "bias_correction": bias_correction,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "exp_avg_dtype": exp_avg_dtype,
            "exp_avg_sq_dtype": exp_avg_sq_dtype,
            "decoupled_weight_decay": decoupled_weight_decay,
            "tensor_scale": tensor_scale,
        }
        super().__init__(params, defaults)
        for group in self.param_groups:
            check_group(group)

    @torch.no_grad()
    def lb_step(self, closure: Callable[[], Any] | None = None) -> Any:
        """After an error, no parameter and no state has changed."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        # Otherwise each look at a scaled tensor's shape or device would be a call into Python.
        with torch._C.DisableTorchFunctionSubclass():
            for group in self.param_groups:
                check_group(group)
            update.step(self.param_groups, self.state)
        return loss

    def state_dict(self) -> dict[str, Any]:
        """Ordinary tensors and numbers only. Each moment is its stored values and its scale."""
        saved = super().state_dict()
        saved["state"] = {key: flatten(state) for key, state in saved["state"].items() if state}
        return saved | {"format_version": FORMAT_VERSION}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load this class's state, or that of torch's Adam or AdamW. A refusal changes nothing."""
        if not isinstance(state_dict, Mapping):
            raise damaged(f"it is a {type(state_dict).__name__}, not a dict")
        version = state_dict.get("format_version", FORMAT_VERSION)
        if version != FORMAT_VERSION:
            raise ValueError(
                f"The optimizer's state has format version {version}, and this torch_ampdev reads "
                f"version {FORMAT_VERSION}. Upgrade torch_ampdev."
            )
        _check_layout(state_dict)
        groups = [self.defaults | group for group in state_dict["param_groups"]]
        sizes, saved_sizes = ([len(g["params"]) for g in gs] for gs in (self.param_groups, groups))
        if sizes != saved_sizes:
            raise ValueError(
                f"The saved groups have {saved_sizes} parameters, and the optimizer's have "
                f"{sizes}. Load the state into an optimizer that is made as its own was."
            )
        states = {}
        for own, group in zip(self.param_groups, groups, strict=True):
            check_group(group | {"params": own["params"]})
            for parameter, key in zip(own["params"], group["params"], strict=True):
                if (saved := state_dict["state"].get(key, {})) != {}:
                    needs_scales = "format_version" in state_dict
                    states[parameter] = restore(saved, parameter, group, needs_scales)
        # torch would cast the moments to their parameters' dtype.
        super().load_state_dict({"state": {}, "param_groups": groups})
        self.state.update(states)


class LBAdam(LBAdamW):
    """Adam, whose weight decay is a penalty added to the gradient."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        maximize: bool = False,
        **options: Any,
    ) -> None:
        options = {"maximize": maximize, "decoupled_weight_decay": False} | options
        super().__init__(
            params, lr, betas=betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad, **options
        )


class DSAdam(LBAdamW):
    """Takes the arguments of DeepSpeed's FusedAdam."""

    set_grad_none = True

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        adam_w_mode: bool = True,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        set_grad_none: bool = True,
        **options: Any,
    ) -> None:
        options["decoupled_weight_decay"] = bool(adam_w_mode)
        super().__init__(params, lr, bias_correction, betas, eps, weight_decay, amsgrad, **options)
        self.set_grad_none = set_grad_none

    def zero_grad(self, set_to_none: bool | None = None) -> None:
        super().zero_grad(self.set_grad_none if set_to_none is None else set_to_none)


def check_group(group: dict[str, Any]) -> None:
    for name in ("amsgrad", "differentiable"):
        if group.get(name):
            raise ValueError(f"The low-bit optimizers do not support {name}=True. Turn it off.")
    for name in ("lr", "eps", "weight_decay"):
        if not number_in(group[name]) >= 0:
            raise ValueError(f"{name} is {group[name]}, and must be 0 or more.")
    if len(group["betas"]) != 2 or not all(0 <= number_in(beta) < 1 for beta in group["betas"]):
        raise ValueError(f"betas is {group['betas']}. It must be two numbers from 0 to below 1.")
    for name in (f"{moment}_dtype" for moment in MOMENTS):
        if group[name] not in MOMENT_QTYPES:
            raise ValueError(f"{name} is {group[name]}. Choose one of: {list(MOMENT_QTYPES)}.")
    for parameter in group["params"]:
        if parameter.requires_grad and nominal_dtype_of(parameter) not in ORDINARY_FLOATS:
            raise TypeError(
                f"The low-bit optimizers cannot update a parameter of {parameter.dtype}. "
                "Convert the model with .float() first."
            )


def _check_layout(saved: Any) -> None:
    for name, kind in (("state", Mapping), ("param_groups", Sequence)):
        if not isinstance(saved.get(name), kind):
            raise damaged(f'it has no "{name}"')
    groups = saved["param_groups"]
    if not all(isinstance(g, dict) and isinstance(g.get("params"), Sequence) for g in groups):
        raise damaged('a group has no "params"')
    if strays := saved["state"].keys() - {key for group in groups for key in group["params"]}:
        raise damaged(f"no group has the parameters {list(strays)}")


def mend_plain_optimizer(optimizer: Optimizer, *_: Any) -> None:
    """Runs before every optimizer's step, for one of torch's that has loaded a low-bit state."""
    for group in optimizer.param_groups:
        if "exp_avg_dtype" in group and not isinstance(optimizer, LBOptimizer):
            for parameter in group["params"]:
                apply_scales(optimizer.state.get(parameter, {}))

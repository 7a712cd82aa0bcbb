"""The `msamp` key of a DeepSpeed configuration, and what FP8 training makes of the other keys."""

import warnings
from typing import Any

import deepspeed
import torch

from torch_ampdev.fp8 import LBAdamW

_LEVELS = ("O1", "O2", "O3")

# What the FP8 engine does in place of each option. A value that is false or `_OFF` asks nothing.
_IGNORED = {
    "gradients are sent and added up in formats of its own": (
        "communication_data_type",
        "data_types.grad_accum_dtype",
        "prescale_gradients",
        "gradient_predivide_factor",
        "sparse_gradients",
        "zero_optimization.zero_quantized_gradients",
    ),
    "all gradients are averaged over all ranks at once, after the backward pass": (
        "sequence_parallel_size",
        "zero_optimization.overlap_comm",
    ),
    "weights and moments stay on the device, in the formats of the opt_level": (
        "fp16.fp16_master_weights_and_grads",
        "bf16.bf16_master_weights_and_grads",
        "bf16.bf16_optimizer_states",
        "zero_optimization.offload_param.device",
        "zero_optimization.cpu_offload_param",
        "zero_optimization.zero_quantized_weights",
        "zero_optimization.zero_quantized_nontrainable_weights",
        "zero_optimization.zero_hpz_partition_size",
    ),
    "a checkpoint resumes only on the same number of ranks": (
        "checkpoint.load_universal",
        "zero_optimization.elastic_checkpoint",
    ),
    "it has no compiled passes": ("compile.deepcompile",),
}
_OFF = {
    "device": "none",
    "gradient_predivide_factor": 1,
    "sequence_parallel_size": 1,
    "zero_hpz_partition_size": 1,
}


class MSAMPDeepSpeedConfig(deepspeed.DeepSpeedConfig):
    """DeepSpeed's configuration, with the values of the `msamp` key."""

    def _initialize_params(self, param_dict: dict[str, Any]) -> None:
        super()._initialize_params(param_dict)
        self.msamp_optlevel = opt_level(param_dict, None)
        self.msamp_enabled = self.msamp_optlevel is not None
        self.msamp_use_te = bool(_value_at(param_dict, "msamp.use_te"))


def opt_level(config: dict[str, Any], optimizer: object) -> str | None:
    section = config.get("msamp", {})
    if not isinstance(section, dict) or section.keys() - {"enabled", "opt_level", "use_te"}:
        raise ValueError(
            f'"msamp" is {section!r}. It takes the keys "enabled" and "opt_level", as in '
            '{"enabled": true, "opt_level": "O2"}.'
        )
    if not section.get("enabled"):
        if isinstance(optimizer, LBAdamW):
            return "O1" if optimizer.defaults["exp_avg_dtype"] == torch.float32 else "O2"
        return None
    level = section.get("opt_level", "O1")
    if level not in _LEVELS:
        raise ValueError(f"msamp's opt_level is {level!r}. Choose one of: {', '.join(_LEVELS)}.")
    return level


def check_features(config: dict[str, Any], level: str, given: dict[str, Any]) -> None:
    model = given.get("model")
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, but is a {type(model).__name__}.")
    zero = config.get("zero_optimization", {})
    zero = zero if isinstance(zero, dict) else {"stage": int(zero)}
    stage = zero.get("stage", 0)
    if level == "O3" and stage not in (1, 2):
        raise ValueError(
            f"opt_level O3 needs ZeRO stage 1 or 2, and the stage is {stage}. "
            'Add "zero_optimization": {"stage": 2}, or choose O2.'
        )
    features = {
        "ZeRO stage 3": stage == 3,
        "offloading": (zero.get("offload_optimizer") or {}).get("device", "none") != "none"
        or zero.get("cpu_offload"),
        "use_te": config.get("msamp", {}).get("use_te"),
        "pipeline parallelism": isinstance(model, deepspeed.PipelineModule),
        "model parallelism": given.get("mpu") or config.get("tensor_parallel"),
        "mixtures of experts": any(map(deepspeed.moe.utils.is_moe_param, model.parameters())),
    } | {key: config.get(key, {}).get("enabled") for key in ("torch_autocast", "hybrid_engine")}
    for feature, is_used in features.items():
        if is_used:
            raise ValueError(f'FP8 training does not work with {feature}. Remove that, or "msamp".')


def warn_of_ignored_options(config: dict[str, Any]) -> None:
    for instead, paths in _IGNORED.items():
        values = {path: _value_at(config, path) for path in paths}
        if used := [p for p, v in values.items() if v and v != _OFF.get(p.rpartition(".")[2])]:
            warnings.warn(
                f"FP8 training ignores {', '.join(used)}, because {instead}. "
                'Remove that, or "msamp".',
                stacklevel=3,
            )


def _value_at(config: Any, path: str) -> Any:
    for key in path.split("."):
        config = config.get(key) if isinstance(config, dict) else None
    return config

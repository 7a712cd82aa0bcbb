"""`deepspeed.initialize`, honouring the `msamp` key."""

import functools
import inspect
from typing import Any
from unittest import mock

import deepspeed
import torch
from deepspeed.runtime.tensor_parallel.init_utils import load_ds_config
from torch.optim import Optimizer

from torch_ampdev.deepspeed.config import check_features, opt_level, warn_of_ignored_options
from torch_ampdev.deepspeed.engine import FP8Engine
from torch_ampdev.deepspeed.launching import init_single_rank_group
from torch_ampdev.fp8.conversion import check_convertible


def initialize(*args: Any, **kwargs: Any) -> Any:
    """Takes and returns what `deepspeed.initialize` does.

    With `"msamp": {"enabled": true, "opt_level": ...}` in the configuration, it trains in FP8.
    Without a launcher, it starts a process group of one.
    """
    given = inspect.signature(deepspeed.initialize).bind(*args, **kwargs).arguments
    config = _read_config(given)
    level = opt_level(config, given.get("optimizer"))
    if level is None:
        init_single_rank_group()
        return deepspeed.initialize(**given)

    # DeepSpeed casts and moves the model first, so whatever we refuse is refused before it starts.
    check_features(config, level, given)
    _check_optimizer(config, given)
    warn_of_ignored_options(config)
    init_single_rank_group()
    # DeepSpeed takes no engine class as an argument.
    with mock.patch.object(
        deepspeed, "DeepSpeedEngine", functools.partial(FP8Engine, opt_level=level)
    ):
        return deepspeed.initialize(**given)


def _read_config(given: dict[str, Any]) -> dict[str, Any]:
    sources = [given.get("config"), given.get("config_params")]
    sources += [
        getattr(given.get("args"), n, None) for n in ("deepspeed_config", "deepscale_config")
    ]
    return next((load_ds_config(source) for source in sources if source is not None), {})


def _check_optimizer(config: dict[str, Any], given: dict[str, Any]) -> None:
    model, optimizer = given["model"], given.get("optimizer")
    if optimizer is None:
        section = config.get("optimizer", {})
        if str(section.get("type")).lower() not in ("adam", "adamw"):
            raise ValueError(
                f"FP8 training does not support the optimizer {section.get('type')}. "
                'Set "optimizer": {"type": "adam"} or "adamw", or pass an Adam or an AdamW.'
            )
        optimizer = torch.optim.AdamW(model.parameters())
        optimizer.param_groups[0].update(section.get("params", {}))
    elif not isinstance(optimizer, Optimizer):
        parameters = given.get("model_parameters") or model.parameters()
        given["model_parameters"] = list(parameters)
        optimizer = given["optimizer"] = optimizer(given["model_parameters"])
    check_convertible(model, optimizer, "O2")

"""DeepSpeed on the device, and MS-AMP's FP8 engine.

Importing this package makes the device DeepSpeed's accelerator. DeepSpeed itself is imported only
when one of the names here is used. As in MS-AMP, those include all of DeepSpeed's own.
"""

import importlib
import importlib.util
import pkgutil
import re
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from torch_ampdev._compat.patching import returning
from torch_ampdev._import_hooks import when_imported

if TYPE_CHECKING:
    from torch_ampdev.deepspeed.engine import split_half_float_double_sparse
    from torch_ampdev.deepspeed.launching import init_distributed
    from torch_ampdev.deepspeed.optimizer import FP8Optimizer
    from torch_ampdev.deepspeed.startup import initialize
    from torch_ampdev.deepspeed.zero import FP8ZeroOptimizer

__all__ = [
    "FP8Optimizer",
    "FP8ZeroOptimizer",
    "init_distributed",
    "initialize",
    "split_half_float_double_sparse",
]

# The module that has each name, and the name there. Any other name is DeepSpeed's.
_PLACES = {
    "FP8Optimizer": ".optimizer:FP8Optimizer",
    "FP8ZeroOptimizer": ".zero:FP8ZeroOptimizer",
    "accelerator": ".accelerator:",
    "init_distributed": ".launching:init_distributed",
    "initialize": ".startup:initialize",
    "split_half_float_double_sparse": ".engine:split_half_float_double_sparse",
    "zero": ".zero:",
    # MS-AMP's names. Its engines also train without FP8, so they stand for the base classes.
    "FP8DeepSpeedZeroOptimizer": ".zero:FP8ZeroOptimizer",
    "MSAMPDeepSpeedConfig": ".config:MSAMPDeepSpeedConfig",
    "MSAMPDeepSpeedEngine": "deepspeed:DeepSpeedEngine",
    "MSAMPPipelineEngine": "deepspeed:PipelineEngine",
}


def __getattr__(name: str) -> Any:
    spec = importlib.util.find_spec("deepspeed")
    if name not in _PLACES and not (spec and _may_define(spec, name)):
        hint = "" if spec else ", and DeepSpeed is not installed"
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}{hint}")
    if spec is None:
        raise ModuleNotFoundError(
            f"{__name__}.{name} needs DeepSpeed, which is not installed. "
            "Run `pip install deepspeed`, or use torch_ampdev.fp8, which does not need it.",
            name="deepspeed",
        )
    importlib.import_module("deepspeed")
    place, attribute = _PLACES.get(name, f"deepspeed:{name}").split(":")
    module = importlib.import_module(place, __name__)
    return getattr(module, attribute) if attribute else module


def _may_define(package: ModuleSpec, name: str) -> bool:
    """Tools such as pickle ask every loaded module for a name, which must not import DeepSpeed."""
    source = Path(str(package.origin))
    submodules = (module.name for module in pkgutil.iter_modules([str(source.parent)]))
    return name in re.findall(r"\w+", source.read_text("utf-8")) or name in submodules


def _set_accelerator(_: ModuleType) -> None:
    from torch_ampdev.deepspeed.accelerator import install

    install()


def _disable_cpu_staging(backend: Any) -> None:
    # DeepSpeed gives gloo CPU copies of "cuda" tensors, which silently breaks ZeRO 3. Our
    # collectives take the device's tensors.
    backend._needs_cpu_staging = returning(False)


when_imported("deepspeed.accelerator", _set_accelerator)
when_imported("deepspeed.comm.torch", _disable_cpu_staging)

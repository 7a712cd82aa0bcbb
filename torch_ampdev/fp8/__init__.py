"""FP8 training with MS-AMP's API. The public names of its modules are all here.

Importing this package adds `Tensor.cast`, `Tensor.fused_cast_transpose`, `torch.fp8e4m3` and
`torch.fp8e5m2`, as importing MS-AMP does.
"""

from typing import TYPE_CHECKING, Any

import torch
from torch.nn.parallel import DistributedDataParallel as FP8DistributedDataParallel
from torch.optim.optimizer import register_optimizer_step_pre_hook

from torch_ampdev.fp8.clipping import clip_grad_norm_
from torch_ampdev.fp8.collectives import DistOp, TensorDist
from torch_ampdev.fp8.conversion import initialize
from torch_ampdev.fp8.dtypes import Dtypes, Floating, QType
from torch_ampdev.fp8.hooks import HookManager
from torch_ampdev.fp8.linear import FP8Linear, ScalingModule
from torch_ampdev.fp8.meta import ScalingMeta
from torch_ampdev.fp8.operators import Arithmetic, Gemm, TypeCast
from torch_ampdev.fp8.optimizers import DSAdam, LBAdam, LBAdamW, LBOptimizer, mend_plain_optimizer
from torch_ampdev.fp8.replacers import FsdpReplacer, LinearReplacer
from torch_ampdev.fp8.state import model_state
from torch_ampdev.fp8.tensor import ScalingParameter, ScalingTensor, cast, fused_cast_transpose

if TYPE_CHECKING:
    from torch.distributed.fsdp import FullyShardedDataParallel as FP8FullyShardedDataParallel

# MS-AMP needs classes of their own for these, and we do not.
LBAdamWBase = FSDPAdamW = LBAdamW
FSDPAdam = LBAdam

__all__ = [
    "Arithmetic",
    "DSAdam",
    "DistOp",
    "Dtypes",
    "FP8DistributedDataParallel",
    "FP8FullyShardedDataParallel",
    "FP8Linear",
    "FSDPAdam",
    "FSDPAdamW",
    "Floating",
    "FsdpReplacer",
    "Gemm",
    "HookManager",
    "LBAdam",
    "LBAdamW",
    "LBAdamWBase",
    "LBOptimizer",
    "LinearReplacer",
    "QType",
    "ScalingMeta",
    "ScalingModule",
    "ScalingParameter",
    "ScalingTensor",
    "TensorDist",
    "TypeCast",
    "clip_grad_norm_",
    "initialize",
    "model_state",
]


def __getattr__(name: str) -> Any:
    if name != "FP8FullyShardedDataParallel":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # It is slow to import.
    from torch.distributed.fsdp import FullyShardedDataParallel

    return FullyShardedDataParallel


torch.Tensor.cast = cast  # type: ignore[attr-defined]
torch.Tensor.fused_cast_transpose = fused_cast_transpose  # type: ignore[attr-defined]
torch.fp8e4m3 = Dtypes.qtype_to_dtype[Dtypes.kfloat8_e4m3]  # type: ignore[attr-defined]
torch.fp8e5m2 = Dtypes.qtype_to_dtype[Dtypes.kfloat8_e5m2]  # type: ignore[attr-defined]
register_optimizer_step_pre_hook(mend_plain_optimizer)

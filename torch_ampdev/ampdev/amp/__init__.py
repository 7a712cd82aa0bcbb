"""Mixed precision on the device, with the signatures of `torch.cuda.amp`."""

from torch_ampdev.ampdev.amp.autocast_mode import autocast, custom_bwd, custom_fwd
from torch_ampdev.ampdev.amp.common import amp_definitely_not_available
from torch_ampdev.ampdev.amp.grad_scaler import GradScaler
from torch_ampdev.ampdev.amp.unscale import unscale_and_count_non_finite_

__all__ = [
    "GradScaler",
    "amp_definitely_not_available",
    "autocast",
    "custom_bwd",
    "custom_fwd",
    "unscale_and_count_non_finite_",
]

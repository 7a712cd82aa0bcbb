"""A PyTorch device that runs on the host CPU and gives a GPU's answers under mixed precision.

Importing this package registers the device ``"ampdev"`` and the module ``torch.ampdev``.
"""

import os

from torch_ampdev import ampdev, numerics
from torch_ampdev._hazards import HazardWarning
from torch_ampdev._native import device_type
from torch_ampdev._registration import register
from torch_ampdev.ampdev import amp
from torch_ampdev.fit import whole_program as _fit
from torch_ampdev.numerics import whole_program

__all__ = ["HazardWarning", "amp", "ampdev", "cmake_prefix_path", "device_type", "numerics"]

# For CMAKE_PREFIX_PATH, so that a C++ project can find_package(TorchAmpdev).
cmake_prefix_path = os.path.join(os.path.dirname(__file__), "share", "cmake")

register()
whole_program.start_if_requested()
_fit.start_if_requested()

"""torch_npu's name and place for `requires_devices`."""

from torch_ampdev.testing.common_utils import requires_devices as skipIfUnsupportMultiNPU

__all__ = ["skipIfUnsupportMultiNPU"]

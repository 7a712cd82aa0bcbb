"""A test kit for code that runs on the device. It works under unittest and pytest alike."""

from torch_ampdev.testing.common_utils import (
    SupportedDevices,
    ampdev_test,
    requires_devices,
    skip_if_no_ampdev,
)
from torch_ampdev.testing.decorator import Dtypes, Formats, instantiate_tests
from torch_ampdev.testing.inputs import create_common_tensor, create_dtype_tensor
from torch_ampdev.testing.testcase import TestCase, run_tests

__all__ = [
    "Dtypes",
    "Formats",
    "SupportedDevices",
    "TestCase",
    "ampdev_test",
    "create_common_tensor",
    "create_dtype_tensor",
    "instantiate_tests",
    "requires_devices",
    "run_tests",
    "skip_if_no_ampdev",
]

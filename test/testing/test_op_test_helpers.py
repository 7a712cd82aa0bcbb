"""The inputs and the decorators of torch_npu's op tests."""

import unittest

import numpy as np
import pytest
import torch

from torch_ampdev import testing
from torch_ampdev.testing import common_distributed, common_utils
from torch_ampdev.testing.decorator import Dtypes, Formats, instantiate_tests


@pytest.mark.parametrize("shape", [(40, 5), ()])
def test_a_common_tensor_has_numpys_draws_on_both_devices(device, shape):
    np.random.seed(1)
    expected = np.float16(np.random.uniform(-2, 3, shape))
    np.random.seed(1)
    host, ours = common_utils.create_common_tensor([np.float16, 29, shape], -2, 3)
    assert (host.device.type, ours.device.type, ours.dtype) == ("cpu", device, torch.float16)
    assert host.tolist() == ours.tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int8, torch.uint8, torch.bool])
def test_a_dtype_tensor_is_in_range(device, dtype):
    host, ours = common_utils.create_dtype_tensor((200,), dtype, max_value=2, no_zero=True)
    assert (ours.device.type, ours.dtype, ours.tolist()) == (device, dtype, host.tolist())
    assert all(-5 <= value <= 2 and value for value in host.tolist())


def test_frozen_draws_come_again(device):
    with common_utils.freeze_rng_state():
        first = [torch.rand(2, device=where).tolist() for where in ("cpu", device)]
    assert [torch.rand(2, device=where).tolist() for where in ("cpu", device)] == first


def test_sleeping_has_a_rate():
    assert 0 < common_utils.get_cycles_per_ms() < float("inf")


def test_each_dtype_and_format_is_a_test(device):
    calls = []

    @instantiate_tests
    class Tests(testing.TestCase):
        @Dtypes(torch.float16, torch.int32)
        @Formats(0, 2)
        def test_op(self, device, dtype, npu_format):
            calls.append((self._testMethodName, device, dtype, npu_format))

        @common_utils.SkipIfNotGteCANNVersion("8.0")
        def test_on_ascend(self): ...

        @common_distributed.skipIfUnsupportMultiNPU(3)
        @Dtypes(torch.float16)
        def test_on_three(self, dtype): ...

    result = unittest.defaultTestLoader.loadTestsFromTestCase(Tests).run(unittest.TestResult())
    assert (result.wasSuccessful(), len(result.skipped), len(calls)) == (True, 2, 4)
    assert calls[1] == ("test_op_float16_2", device, torch.float16, 2)


@instantiate_tests
class TestUnderPytest:
    @Dtypes(torch.float16)
    def test_the_argument_is_no_fixture(self, dtype):
        assert dtype is torch.float16


def test_mistakes_are_named():
    with pytest.raises(RuntimeError, match="torch dtypes"):
        Dtypes(np.float32)
    with pytest.raises(RuntimeError, match="one argument with 'dtype'"):
        instantiate_tests(type("Tests", (), {"test": Dtypes(torch.half)(lambda self: None)}))
